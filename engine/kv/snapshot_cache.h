#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "engine/kv/radix_cache.h"

namespace spillway {

// The prefix cache of a model with recurrent layers. A prefix is of use only up to a snapshot of
// the state. So snapshots are what is matched and evicted, least recently used first, and a page
// that no slot holds stays only while a snapshot follows it.
class SnapshotCache final : public RadixCache {
 public:
  // `make_room` tries to find memory for a state and a page without evicting. It may compact.
  SnapshotCache(KvCache& kv, Device& device, size_t max_evictable_bytes,
                std::function<void()> make_room)
      : RadixCache(kv, device, max_evictable_bytes),
        states_(*kv.states()),
        make_room_(std::move(make_room)) {}

  [[nodiscard]] int MatchPrefix(int slot, Tokens tokens, std::string_view scope) override;
  [[nodiscard]] int SharedTokens(Tokens tokens, std::string_view scope) const override;
  void CopyToSnapshot(int slot, Tokens tokens) override;
  void MoveToSnapshot(int slot, Tokens tokens) override;
  void TouchSnapshot(Tokens tokens, std::string_view scope) override;

  [[nodiscard]] CacheCounts counts() const override;
  // Evicts nothing, since the caller weighs snapshots against other uses of the memory.
  [[nodiscard]] bool Reserve(size_t pages, size_t states) override {
    return kv_.Reserve(pages, states);
  }
  void Release(int slot) override;

  [[nodiscard]] size_t size() const { return snapshot_count_; }
  // Evicts the least recently used snapshot, and the pages that only it made usable.
  void EvictSnapshot() { Erase(lru_.begin()); }
  // Evicts until there is room for `states` more, but leaves the `kept` most recently used.
  void EvictForStates(size_t states, size_t kept);

 private:
  // A state as it was after the tokens up to the end of `node`, and then those of `tail`.
  struct Snapshot {
    [[nodiscard]] int tokens() const { return static_cast<int>(pages * kPageTokens + tail.size()); }
    [[nodiscard]] size_t tail_pages() const { return tail.empty() ? 0 : 1; }

    PrefixTree::Node* node = nullptr;
    size_t pages = 0;           // up to and including that node
    std::vector<int32_t> tail;  // less than a page
    int32_t tail_page = kNoBlock;
    int32_t state = kNoBlock;
  };
  using Entry = std::list<Snapshot>::iterator;

  // Finds the snapshot that covers the longest prefix of `tokens`.
  [[nodiscard]] std::optional<Entry> Find(Tokens tokens, std::string_view scope) const;
  // Finds, of the snapshots at `node`, the one with the longest tail that `rest` starts with.
  [[nodiscard]] std::optional<Entry> FindAt(const PrefixTree::Node* node, Tokens rest) const;
  // Inserts the tokens' pages. If they need a new snapshot, returns one that lacks only its blocks.
  std::optional<Snapshot> Prepare(int slot, Tokens tokens);
  void Touch(Entry entry) { lru_.splice(lru_.end(), lru_, entry); }
  void Insert(Snapshot snapshot);
  // Takes the snapshot out of the cache. The caller then owns its blocks.
  Snapshot Extract(Entry entry);
  void Erase(Entry entry);
  void EnforceLimit();
  void MoveBlocksDown() override;

  RecurrentStates& states_;
  std::function<void()> make_room_;
  std::list<Snapshot> lru_;  // least recently used first
  std::multimap<const PrefixTree::Node*, Entry> by_node_;
  std::atomic<size_t> snapshot_count_ = 0;
  std::atomic<size_t> tail_pages_ = 0;
};

}  // namespace spillway
