#include "engine/experts/pack_all.h"

#include <atomic>
#include <new>
#include <vector>

#include "base/thread_pool.h"
#include "engine/experts/expert_packer.h"

namespace spillway {
namespace {

absl::Status ReadAndPackExpert(const ModelSource& model, const ExpertLayout& layout, RecordId first,
                               std::byte* target) try {
  const int layer = layout.LayerOf(first);
  const int expert = first % layout.layer_records() / layout.slices;
  SPILLWAY_ASSIGN_OR_RETURN(const ExpertWeights weights,
                            model.ReadExpert(layout.model_layers[layer], expert));
  std::vector<std::byte*> records(layout.slices);
  for (int slice = 0; slice < layout.slices; ++slice) {
    records[slice] = target + slice * layout.BytesOf(first);
  }
  PackExpert(weights, layout.formats[layer], records);
  return absl::OkStatus();
} catch (const std::bad_alloc&) {
  return absl::ResourceExhaustedError("ran out of RAM while loading experts; lower --host-memory");
}

}  // namespace

absl::Status PackAllExperts(const ModelSource& model, const ExpertLayout& layout, int threads,
                            PackTargets targets) {
  SPILLWAY_ASSIGN_OR_RETURN(const auto pool, ThreadPool::Start(threads));
  std::atomic<bool> failed = false;
  absl::Status first_error;
  pool->Run(layout.layers() * layout.experts, [&](int expert, int thread) {
    if (failed) return;
    const RecordId first = expert * layout.slices;
    absl::Status status = ReadAndPackExpert(model, layout, first, targets.place(first, thread));
    if (status.ok()) status = targets.packed(first, thread);
    if (!status.ok() && !failed.exchange(true)) first_error = status;
  });
  return first_error;
}

}  // namespace spillway
