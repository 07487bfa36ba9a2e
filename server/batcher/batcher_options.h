#pragma once

#include <chrono>

namespace spillway {

struct BatcherOptions {
  int max_batch = 256;       // running sequences; the engine's max_sequences also caps it
  int max_queue = 1024;      // requests beyond those
  bool prefix_cache = true;  // sequences start from what earlier ones computed

  // A request whose outbox stays full for this long is cancelled.
  std::chrono::milliseconds stall_timeout = std::chrono::seconds(60);
  // A request that finds no memory for this long, even alone, fails.
  std::chrono::milliseconds memory_timeout = std::chrono::seconds(5);
  // A step that makes no progress for this long is taken to be stuck, which fails the engine.
  std::chrono::milliseconds step_timeout = std::chrono::minutes(5);
  // With recurrent states, a step waits this long for the mask of a constraint that keeps up.
  std::chrono::milliseconds mask_timeout{1};
  // Spare memory is unmapped this long after the last request ends.
  std::chrono::milliseconds trim_delay = std::chrono::seconds(3);
};

}  // namespace spillway
