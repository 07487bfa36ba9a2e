#pragma once

#include <algorithm>
#include <functional>
#include <list>
#include <memory>

#include "kernels/api/device.h"

namespace spillway {

// Keeps the decode graphs of the most recently used batch sizes. Recording one takes about as long
// as a step, so each size is recorded when it first occurs and no batch is padded.
class GraphCache {
 public:
  explicit GraphCache(Device& device) : device_(device) {}

  // Runs `queue_ops`, through a graph where the device has them.
  void Run(int batch_size, const std::function<void()>& queue_ops) {
    const auto found = std::ranges::find(entries_, batch_size, &Entry::batch_size);
    if (found != entries_.end()) {
      entries_.splice(entries_.begin(), entries_, found);
    } else if (std::unique_ptr<Graph> graph = device_.Record(queue_ops)) {
      entries_.push_front({batch_size, std::move(graph)});
      if (entries_.size() > kCapacity) entries_.pop_back();
    } else {
      queue_ops();
      return;
    }
    entries_.front().graph->Launch();
  }

 private:
  // Graphs take device memory outside the budget.
  static constexpr size_t kCapacity = 64;

  struct Entry {
    int batch_size;
    std::unique_ptr<Graph> graph;
  };

  Device& device_;
  std::list<Entry> entries_;
};

}  // namespace spillway
