#pragma once

#include <filesystem>
#include <memory>

#include "engine/experts/disk/record_readers.h"
#include "engine/experts/host/host_tier.h"

namespace spillway {

struct RecordStore {
  std::filesystem::path file;
  ReadRecord read;  // need not own its target
};

// A host tier of `slots` slots over `store`, filled evenly from all layers and then pinned.
// `device` and `policy` must outlive the result.
absl::StatusOr<std::unique_ptr<HostTier>> StartCachedHostTier(RecordStore store,
                                                              const ExpertLayout& layout,
                                                              const ExpertPolicy& policy,
                                                              Device& device, int slots,
                                                              const ExpertOptions& options);

}  // namespace spillway
