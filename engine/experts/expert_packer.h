#pragma once

#include <span>

#include "absl/functional/function_ref.h"
#include "engine/experts/expert_layout.h"
#include "engine/weights/model_source.h"

namespace spillway {

// Experts are cut into equal slices of whole multiples of 128 channels: the fewest that keep a
// record within `max_record_bytes`, or else as many as kMaxLayerRecords, the width and groups
// allow. Fails for shapes that the kernels cannot take.
absl::StatusOr<ExpertLayout> LayOutExperts(const ModelSource& model, size_t max_record_bytes);

// Writes every byte of one record for each slice. Any thread may call it.
void PackExpert(const ExpertWeights& weights, const ExpertFormat& format,
                std::span<std::byte* const> records);

// Reads the expert whose first record is `first`, and packs its records end to end at `target`.
absl::Status ReadAndPackExpert(const ModelSource& model, const ExpertLayout& layout, RecordId first,
                               std::byte* target);

// Both calls run on the packing threads, and name an expert by its first record. `thread` differs
// between experts that are packed at the same time.
struct PackTargets {
  // Returns room for the expert's records, end to end.
  absl::FunctionRef<std::byte*(RecordId first, int thread)> place;
  // Called once they are written.
  absl::FunctionRef<absl::Status(RecordId first, int thread)> packed;
};

// Reads and packs every expert. After an error it starts no further expert.
absl::Status PackAllExperts(const ModelSource& model, const ExpertLayout& layout, int threads,
                            PackTargets targets);

}  // namespace spillway
