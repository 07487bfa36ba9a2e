#pragma once

#include <atomic>
#include <string>
#include <string_view>
#include <vector>

#include "engine/kv/kv_cache.h"
#include "engine/kv/prefix_cache.h"
#include "engine/kv/prefix_tree.h"

namespace spillway {

// The blocks that slots hold, and those that only the prefix cache keeps.
struct CacheCounts {
  size_t live_pages = 0;
  size_t evictable_pages = 0;
  size_t live_states = 0;
  size_t snapshots = 0;
};

// The prefix cache over a KvCache's pages. A slot's first pages are shared through a tree, and stay
// there after the slot is released. They are evicted least recently used first, from the end of a
// prefix. Since it knows who owns each page, slots are released and pools compacted through it.
class RadixCache : public PrefixCache {
 public:
  // `max_evictable_bytes` bounds what is kept for no slot. `kv` and `device` must outlive it.
  RadixCache(KvCache& kv, Device& device, size_t max_evictable_bytes)
      : kv_(kv),
        device_(device),
        max_evictable_bytes_(max_evictable_bytes),
        paths_(kv.paged().slots()) {}

  [[nodiscard]] int MatchPrefix(int slot, Tokens tokens, std::string_view scope) override;
  void InsertPrefix(int slot, Tokens tokens) override;
  [[nodiscard]] int SharedTokens(Tokens tokens, std::string_view scope) const override {
    return MatchLength(tokens, scope, /*locked_only=*/true);
  }
  [[nodiscard]] int CommonPrefixLength(Tokens tokens, std::string_view scope) const override {
    return MatchLength(tokens, scope, /*locked_only=*/false);
  }

  // These two are safe on any thread.
  [[nodiscard]] virtual CacheCounts counts() const;
  [[nodiscard]] size_t evictable_bytes() const;

  // Makes room for this many more, evicting pages if need be. Returns false if there is none.
  [[nodiscard]] virtual bool Reserve(size_t pages, size_t states);
  virtual void Release(int slot);
  // Evicts up to this many pages. With recurrent states, call SnapshotCache::EvictSnapshot instead.
  void Evict(size_t pages);
  // Moves pages and states into the holes below them, waits for the device, and unmaps all memory
  // but room for the spare ones.
  absl::Status Compact(size_t spare_pages = 0, size_t spare_states = 0);

 protected:
  // The nodes of a slot's first pages. Its later pages are its own.
  struct Path {
    [[nodiscard]] PrefixTree::Node* last() const { return nodes.empty() ? nullptr : nodes.back(); }

    std::string scope;
    std::vector<PrefixTree::Node*> nodes;
  };

  [[nodiscard]] const Path& path(int slot) const { return paths_[slot]; }
  [[nodiscard]] const PrefixTree& tree() const { return tree_; }
  [[nodiscard]] BlockPool& page_pool() const { return kv_.paged().pool(); }
  // Frees the slot's own pages, and unlocks the shared ones.
  void ReleasePages(int slot);
  // Evicts the node and its ancestors, as far as no slot and no snapshot needs them.
  void Prune(PrefixTree::Node* node);
  virtual void MoveBlocksDown();

  KvCache& kv_;
  Device& device_;
  const size_t max_evictable_bytes_;

 private:
  [[nodiscard]] int MatchLength(Tokens tokens, std::string_view scope, bool locked_only) const;
  void PublishCount() { unlocked_pages_ = tree_.unlocked_count(); }

  PrefixTree tree_;
  std::vector<Path> paths_;  // one for each slot
  std::atomic<size_t> unlocked_pages_ = 0;
};

}  // namespace spillway
