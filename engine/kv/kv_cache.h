#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "base/sizes.h"
#include "engine/kv/block_pool.h"
#include "kernels/api/device.h"
#include "kernels/api/kv_format.h"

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
  // Without attention layers a page holds nothing. It is still charged for its token ids, so that
  // memory can be counted in pages and the prefix tree stays bounded.
  [[nodiscard]] size_t page_bytes() const {
    return layers > 0 ? layers * layer_bytes() : kPageTokens * sizeof(int32_t);
  }
  [[nodiscard]] size_t state_bytes() const { return state_layers * state_layer_bytes; }
};

// A pool of KV pages, and for each slot the block table that lists its pages in order.
class PagedKv {
 public:
  PagedKv(Region& region, size_t page_bytes, int slots)
      : pool_(region, page_bytes), tables_(slots) {}

  [[nodiscard]] BlockPool& pool() { return pool_; }
  [[nodiscard]] const BlockPool& pool() const { return pool_; }
  [[nodiscard]] int slots() const { return static_cast<int>(tables_.size()); }
  // The prefix cache edits a table to put shared pages into it.
  [[nodiscard]] std::vector<int32_t>& table(int slot) { return tables_[slot]; }
  [[nodiscard]] std::span<const int32_t> table(int slot) const { return tables_[slot]; }

  [[nodiscard]] size_t Missing(int slot, int tokens) const {
    const size_t needed = CeilDiv(tokens, kPageTokens);
    return needed - std::min(needed, tables_[slot].size());
  }
  void Extend(int slot, int tokens) {
    while (Missing(slot, tokens) > 0) tables_[slot].push_back(pool_.Allocate());
  }
  // Empties the slot's table. Its first `shared` pages belong to the prefix cache, and stay.
  void Release(int slot, size_t shared) {
    for (const int32_t page : std::span(tables_[slot]).subspan(shared)) pool_.Free(page);
    tables_[slot].clear();
  }

 private:
  BlockPool pool_;
  std::vector<std::vector<int32_t>> tables_;
};

// A pool of recurrent states, and for each slot its state and how many tokens that has taken.
class RecurrentStates {
 public:
  RecurrentStates(Region& region, size_t state_bytes, int slots)
      : pool_(region, state_bytes), slots_(slots) {}

  [[nodiscard]] BlockPool& pool() { return pool_; }
  [[nodiscard]] const BlockPool& pool() const { return pool_; }
  [[nodiscard]] int32_t block(int slot) const { return slots_[slot].block; }
  [[nodiscard]] int position(int slot) const { return slots_[slot].position; }

  void Attach(int slot, int32_t block, int position) { slots_[slot] = {block, position}; }
  // Takes the slot's state away, and returns its block, which the caller then owns.
  int32_t Detach(int slot) { return std::exchange(slots_[slot], {}).block; }
  // A state cannot go back, so each step must start exactly where the last one ended.
  void Advance(int slot, int from, int to) {
    SPILLWAY_CHECK(slots_[slot].position == from);
    slots_[slot].position = to;
  }
  void MoveDown(Device& device) {
    for (Slot& slot : slots_) pool_.MoveDown(slot.block, device);
  }

 private:
  struct Slot {
    int32_t block = kNoBlock;
    int position = 0;
  };

  BlockPool pool_;
  std::vector<Slot> slots_;
};

// What a forward pass reads and writes for each slot: its KV pages and, if the model has recurrent
// layers, its state. Only the engine's thread may use it.
class KvCache {
 public:
  // `state_region` is needed only if the shape has recurrent layers.
  KvCache(Region& region, const KvShape& shape, int slots, Region* state_region = nullptr)
      : shape_(shape), paged_(region, shape.page_bytes(), slots) {
    if (shape.state_bytes() == 0) return;
    SPILLWAY_CHECK(state_region != nullptr);
    states_.emplace(*state_region, shape.state_bytes(), slots);
  }

  [[nodiscard]] const KvShape& shape() const { return shape_; }
  [[nodiscard]] PagedKv& paged() { return paged_; }
  // Returns null if the model has no recurrent layers.
  [[nodiscard]] RecurrentStates* states() { return states_ ? &*states_ : nullptr; }

  // `index` counts only the layers of that kind.
  [[nodiscard]] KvLayer layer(int index) const {
    return {paged_.pool().at(0) + index * shape_.layer_bytes(), shape_.page_bytes(), shape_.format};
  }
  [[nodiscard]] StateLayer state_layer(int index) const {
    return {states_->pool().at(0) + index * shape_.state_layer_bytes, shape_.state_bytes()};
  }
  [[nodiscard]] std::span<const int32_t> pages(int slot) const { return paged_.table(slot); }
  [[nodiscard]] int32_t state(int slot) const { return states_ ? states_->block(slot) : kNoBlock; }

  // These count what the slot lacks to hold `tokens` tokens.
  [[nodiscard]] size_t MissingPages(int slot, int tokens) const {
    return paged_.Missing(slot, tokens);
  }
  [[nodiscard]] size_t MissingStates(int slot) const {
    return states_ && state(slot) == kNoBlock ? 1 : 0;
  }
  // Grows the pools to hold this many more. Returns false if there is no room.
  [[nodiscard]] bool Reserve(size_t pages, size_t states) {
    return paged_.pool().Reserve(pages) && (!states_ || states_->pool().Reserve(states));
  }
  // Allocates the pages and the state for which Reserve made room.
  void Extend(int slot, int tokens) {
    paged_.Extend(slot, tokens);
    if (MissingStates(slot) == 0) return;
    states_->Attach(slot, states_->pool().Allocate(), states_->position(slot));
  }

 private:
  KvShape shape_;
  PagedKv paged_;
  std::optional<RecurrentStates> states_;
};

}  // namespace spillway
