#pragma once

#include "absl/functional/function_ref.h"
#include "engine/experts/expert_layout.h"
#include "engine/models/model_source.h"

namespace spillway {

// Both calls run on the packing threads, and name an expert by its first record. `thread` differs
// between experts that are packed at the same time.
struct PackTargets {
  // Room for the expert's records, end to end.
  absl::FunctionRef<std::byte*(RecordId first, int thread)> place;
  absl::FunctionRef<absl::Status(RecordId first, int thread)> packed;
};

// Reads and packs every expert. After the first error, which it returns, it starts no other.
absl::Status PackAllExperts(const ModelSource& model, const ExpertLayout& layout, int threads,
                            PackTargets targets);

}  // namespace spillway
