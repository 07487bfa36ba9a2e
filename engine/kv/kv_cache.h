#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/kv/block_pool.h"
#include "engine/kv/prefix_tree.h"
#include "engine/kv/snapshot_list.h"
#include "kernels/api/delta_net_op.h"

namespace spillway {

// A page holds kPageTokens tokens for all attention layers, so that one region can hold every
// page. Likewise a state holds one sequence's share of all recurrent layers.
struct KvShape {
  int layers = 0;
  HeadShape heads;
  KvFormat format = KvFormat::kF16;
  int state_layers = 0;
  size_t state_layer_bytes = 0;

  [[nodiscard]] size_t layer_bytes() const {
    return size_t{2} * heads.kv_heads * KvBlockBytes(format, heads.head_dim);
  }
  // Without attention a page holds nothing. It is charged for its tokens, so that memory can still
  // be counted in pages, and the tree of prefixes stays bounded.
  [[nodiscard]] size_t page_bytes() const {
    return layers > 0 ? layers * layer_bytes() : kPageTokens * sizeof(int32_t);
  }
  [[nodiscard]] size_t state_bytes() const { return state_layers * state_layer_bytes; }
};

// Which pages and which state each slot's sequence holds, and what is kept as prefixes for later
// sequences. Used by the engine's thread only, but for the counts that say otherwise.
//
// With recurrent layers a prefix is of use only up to a snapshot of the state. So snapshots are
// what is used and dropped, and an idle page lasts only while there is a snapshot after it.
class KvCache {
 public:
  // Tries to make room for a state and a page without dropping anything. It may compact.
  using SeekRoom = std::function<void()>;

  // `state_region` is needed only if the shape has recurrent layers.
  KvCache(Region& region, const KvShape& shape, int slots, Region* state_region = nullptr);

  // `index` counts the layers of that kind alone.
  [[nodiscard]] KvLayer layer(int index) const {
    return {pages_.at(0) + index * shape_.layer_bytes(), shape_.page_bytes(), shape_.format};
  }
  [[nodiscard]] StateLayer state_layer(int index) const {
    return {states_->at(0) + index * shape_.state_layer_bytes, shape_.state_bytes()};
  }
  [[nodiscard]] const KvShape& shape() const { return shape_; }
  [[nodiscard]] bool has_states() const { return states_.has_value(); }
  [[nodiscard]] std::span<const int32_t> pages(int slot) const { return tables_[slot].pages; }
  [[nodiscard]] int32_t state(int slot) const { return tables_[slot].state; }
  [[nodiscard]] size_t used_pages() const { return pages_.used(); }
  // What slots hold, and what is only kept as prefixes. Safe on any thread.
  [[nodiscard]] size_t live_pages() const { return live_pages_; }
  [[nodiscard]] size_t idle_pages() const { return idle_pages_; }
  [[nodiscard]] size_t live_states() const { return live_states_; }
  [[nodiscard]] size_t snapshots() const { return snapshot_count_; }
  [[nodiscard]] size_t idle_bytes() const {
    return idle_pages() * shape_.page_bytes() + snapshots() * shape_.state_bytes();
  }

  // What the slot lacks to hold `tokens` tokens.
  [[nodiscard]] size_t MissingPages(int slot, int tokens) const;
  [[nodiscard]] size_t MissingStates(int slot) const {
    return has_states() && state(slot) == kNoBlock ? 1 : 0;
  }
  // Makes room for this many more. Without states, that is at the cost of idle pages if need be.
  // False if there is none.
  [[nodiscard]] bool Reserve(size_t pages, size_t states = 0);
  // Takes the pages and the state for which Reserve made room.
  void Extend(int slot, int tokens);
  // Checks that the slot's state stands at `from`, and notes that it will stand at `to`.
  void MoveState(int slot, int from, int to);
  void Release(int slot);

  // Engine describes these. Recall is for a cache without states, and Resume takes its place.
  void Remember(int slot, std::span<const int32_t> tokens);
  [[nodiscard]] int Recall(int slot, std::span<const int32_t> tokens, std::string_view scope);
  [[nodiscard]] int Resume(int slot, std::span<const int32_t> tokens, std::string_view scope,
                           Device& device, const SeekRoom& seek_room);
  [[nodiscard]] int SharedTokens(std::span<const int32_t> tokens, std::string_view scope) const;
  [[nodiscard]] int KnownTokens(std::span<const int32_t> tokens, std::string_view scope) const;
  void KeepState(int slot, std::span<const int32_t> tokens, Device& device,
                 const SeekRoom& seek_room);
  void LeaveState(int slot, std::span<const int32_t> tokens);
  void RenewState(std::span<const int32_t> tokens, std::string_view scope);

  // Sets how much idle pages and snapshots may take.
  void LimitPrefixes(size_t bytes) { most_idle_bytes_ = bytes; }
  // Frees up to this many idle pages, the least recently used first. Not for a cache with states.
  void DropPrefixes(size_t pages);
  // Drops the least recently used snapshot, and the pages that only it made usable.
  void DropSnapshot() { Drop(snapshots_.begin()); }
  // Drops snapshots until `states` more can be had, but leaves the `kept` that were used last.
  void ReuseSnapshots(size_t states, size_t kept);

  // Moves pages and states into the holes below them, waits for the device, and gives back all
  // memory but room for the spare ones.
  absl::Status Compact(Device& device, size_t spare_pages, size_t spare_states = 0);

 private:
  struct Table {
    [[nodiscard]] PrefixTree::Node* last_node() const {
      return nodes.empty() ? nullptr : nodes.back();
    }

    std::string scope;  // of the prefixes that it reads and leaves
    std::vector<int32_t> pages;
    std::vector<PrefixTree::Node*> nodes;  // of the first pages; the others are the slot's alone
    int32_t state = kNoBlock;
    int state_position = 0;
  };

  // The snapshot after the longest start of `tokens`, or null.
  [[nodiscard]] const SnapshotList::Place* FindSnapshot(std::span<const int32_t> tokens,
                                                        std::string_view scope) const;
  // Remembers the tokens. Empty if they need no snapshot; otherwise it lacks only its blocks.
  std::optional<Snapshot> BeginSnapshot(int slot, std::span<const int32_t> tokens);
  void Add(Snapshot snapshot);
  void Drop(SnapshotList::Place place);
  // Frees the node and those before it, as far as no slot and no snapshot needs them.
  void Prune(PrefixTree::Node* node);
  void EnforceLimit();
  void PublishCounts();

  KvShape shape_;
  BlockPool pages_;
  std::optional<BlockPool> states_;
  std::vector<Table> tables_;
  PrefixTree prefixes_;
  SnapshotList snapshots_;
  size_t most_idle_bytes_ = 0;
  std::atomic<size_t> live_pages_ = 0;
  std::atomic<size_t> idle_pages_ = 0;
  std::atomic<size_t> live_states_ = 0;
  std::atomic<size_t> snapshot_count_ = 0;
};

}  // namespace spillway
