#pragma once

#include <filesystem>
#include <memory>
#include <span>

#include "engine/experts/cache/expert_policy.h"
#include "engine/experts/cache/slot_pools.h"
#include "engine/experts/disk/record_readers.h"
#include "engine/experts/expert_layout.h"
#include "engine/experts/expert_options.h"
#include "engine/weights/model_source.h"
#include "kernels/api/device.h"

namespace spillway {

// Expert records in host memory: all of them, or a cache over a file. One thread uses it.
class HostTier {
 public:
  virtual ~HostTier() = default;

  // Whether Acquire would read nothing. It is safe on any thread.
  [[nodiscard]] virtual bool Has(RecordId record) const = 0;
  // Acquire can take this many more records of the layer, and of those that share its slots. It is
  // at least 2 when none is held.
  [[nodiscard]] virtual int room(int layer) const = 0;
  // Holds each record (holds are counted), reading the missing ones in parallel. Without
  // `may_keep` those evict as little as they can. A failed or stuck read is an error, after
  // which none of `records` has gained a hold.
  virtual absl::Status Acquire(std::span<const RecordId> records, bool may_keep) = 0;
  [[nodiscard]] virtual const std::byte* Address(RecordId held) const = 0;
  virtual void Release(RecordId held) = 0;

  // These are safe on any thread.
  [[nodiscard]] virtual size_t bytes() const = 0;
  [[nodiscard]] virtual size_t pinned_bytes() const = 0;
  [[nodiscard]] virtual uint64_t disk_bytes_read() const = 0;
  // Empty if all records are in memory.
  [[nodiscard]] virtual std::filesystem::path file() const = 0;
};

struct RecordStore {
  std::filesystem::path file;
  ReadRecord read;  // need not own its target
};

// The slots of a host tier that cannot hold all records: at least two, whatever `max_bytes` is.
SlotPools HostSlotPools(const ExpertLayout& layout, size_t max_bytes);

// A host tier with these slots over `store`, filled evenly from all layers and then pinned.
// `device` and `policy` must outlive the result.
absl::StatusOr<std::unique_ptr<HostTier>> StartCachedHostTier(RecordStore store,
                                                              const ExpertLayout& layout,
                                                              const ExpertPolicy& policy,
                                                              Device& device, SlotPools pools,
                                                              const ExpertOptions& options);

// Packs the experts on `loader_threads` threads into at most `max_bytes` of memory, though never
// less than two slots, pinned for `device` as far as it and the options allow. If they do not all
// fit, it opens or writes their file, and starts with the last records of every layer. `device` and
// `policy` must outlive the result.
absl::StatusOr<std::unique_ptr<HostTier>> LoadHostTier(
    const ModelSource& model, const ExpertLayout& layout, const ExpertPolicy& policy,
    Device& device, size_t max_bytes, const ExpertOptions& options, int loader_threads);

}  // namespace spillway
