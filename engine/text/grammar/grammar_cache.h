#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <mutex>
#include <string>

namespace spillway {

struct Grammar;

// A thread-safe LRU cache of compiled grammars. A grammar computes its token masks when they are
// first needed, so it grows while it is cached, and the cache has to measure it repeatedly.
class GrammarCache {
 public:
  GrammarCache(size_t max_grammars, size_t max_bytes)
      : max_grammars_(max_grammars), max_bytes_(max_bytes) {}

  // Returns null on a miss.
  std::shared_ptr<const Grammar> Find(std::string key);
  void Insert(std::string key, std::shared_ptr<const Grammar> grammar);

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const Grammar> grammar;
    size_t bytes = 0;
  };

  // Measures the grammar, makes it the most recently used, and evicts what no longer fits.
  void Touch(std::string key, std::shared_ptr<const Grammar> grammar);

  const size_t max_grammars_;
  const size_t max_bytes_;
  std::mutex mutex_;
  std::list<Entry> entries_;  // the most recently used first
};

}  // namespace spillway
