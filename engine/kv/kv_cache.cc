#include "engine/kv/kv_cache.h"

#include <algorithm>
#include <utility>

#include "base/sizes.h"

namespace spillway {

KvCache::KvCache(Region& region, const KvShape& shape, int slots, Region* state_region)
    : shape_(shape), pages_(region, shape.page_bytes()), tables_(slots) {
  if (shape.state_bytes() == 0) return;
  SPILLWAY_CHECK(state_region != nullptr);
  states_.emplace(*state_region, shape.state_bytes());
}

size_t KvCache::MissingPages(int slot, int tokens) const {
  const size_t needed = CeilDiv(tokens, kPageTokens);
  return needed - std::min(needed, tables_[slot].pages.size());
}

bool KvCache::Reserve(size_t pages, size_t states) {
  if (states_) return pages_.Reserve(pages) && states_->Reserve(states);
  if (pages_.Reserve(pages)) return true;
  if (prefixes_.idle_count() == 0) return false;
  DropPrefixes(pages_.used() + pages - pages_.capacity());
  return pages_.Reserve(pages);
}

void KvCache::Extend(int slot, int tokens) {
  const size_t missing = MissingPages(slot, tokens);
  if (missing == 0) return;  // the state came with the first page
  for (size_t i = 0; i < missing; ++i) tables_[slot].pages.push_back(pages_.Take());
  if (MissingStates(slot) > 0) tables_[slot].state = states_->Take();
  PublishCounts();
}

void KvCache::MoveState(int slot, int from, int to) {
  SPILLWAY_CHECK(tables_[slot].state_position == from);
  tables_[slot].state_position = to;
}

void KvCache::Release(int slot) {
  Table& table = tables_[slot];
  PrefixTree::Node* last_node = table.last_node();
  for (size_t i = table.nodes.size(); i < table.pages.size(); ++i) pages_.Free(table.pages[i]);
  for (; !table.nodes.empty(); table.nodes.pop_back()) prefixes_.LetGo(*table.nodes.back());
  table.pages.clear();
  if (table.state != kNoBlock) states_->Free(std::exchange(table.state, kNoBlock));
  table.state_position = 0;
  if (states_) {
    Prune(last_node);
    EnforceLimit();
  } else {
    const size_t idle = prefixes_.idle_count();
    DropPrefixes(idle - std::min(idle, most_idle_bytes_ / shape_.page_bytes()));
  }
}

void KvCache::Remember(int slot, std::span<const int32_t> tokens) {
  Table& table = tables_[slot];
  for (size_t i = table.nodes.size(); i < tokens.size() / kPageTokens; ++i) {
    int32_t& page = table.pages.at(i);
    PrefixTree::Node& node =
        prefixes_.Add(table.last_node(), TokensOfPage(tokens, i), table.scope, page);
    table.nodes.push_back(&node);
    if (node.page == page) continue;
    // Another sequence got there first, and one copy is enough.
    pages_.Free(std::exchange(page, node.page));
    PublishCounts();
  }
}

int KvCache::Recall(int slot, std::span<const int32_t> tokens, std::string_view scope) {
  Table& table = tables_[slot];
  SPILLWAY_CHECK(table.pages.empty());
  table.scope = scope;
  for (size_t i = 0; i < tokens.size() / kPageTokens; ++i) {
    PrefixTree::Node* node = prefixes_.Find(table.last_node(), TokensOfPage(tokens, i), scope);
    if (node == nullptr) break;
    prefixes_.Hold(*node);
    table.nodes.push_back(node);
    table.pages.push_back(node->page);
  }
  PublishCounts();
  return static_cast<int>(table.pages.size()) * kPageTokens;
}

int KvCache::SharedTokens(std::span<const int32_t> tokens, std::string_view scope) const {
  if (states_) {
    const SnapshotList::Place* found = FindSnapshot(tokens, scope);
    tokens = tokens.first(found != nullptr ? (*found)->tokens() : 0);
  }
  size_t pages = 0;
  for (const PrefixTree::Node* node = nullptr; pages < tokens.size() / kPageTokens; ++pages) {
    node = prefixes_.Find(node, TokensOfPage(tokens, pages), scope);
    if (node == nullptr || !node->held()) break;
  }
  return static_cast<int>(pages) * kPageTokens;
}

int KvCache::KnownTokens(std::span<const int32_t> tokens, std::string_view scope) const {
  size_t pages = 0;
  for (const PrefixTree::Node* node = nullptr; pages < tokens.size() / kPageTokens; ++pages) {
    node = prefixes_.Find(node, TokensOfPage(tokens, pages), scope);
    if (node == nullptr) break;
  }
  return static_cast<int>(pages) * kPageTokens;
}

void KvCache::DropPrefixes(size_t pages) {
  SPILLWAY_CHECK(!states_);
  for (; pages > 0 && prefixes_.idle_count() > 0; --pages) pages_.Free(prefixes_.DropIdle());
  PublishCounts();
}

absl::Status KvCache::Compact(Device& device, size_t spare_pages, size_t spare_states) {
  if (pages_.has_holes()) {
    prefixes_.ForEachNode([&](PrefixTree::Node& node) { pages_.MoveDown(node.page, device); });
    for (Table& table : tables_) {
      for (size_t i = 0; i < table.nodes.size(); ++i) table.pages[i] = table.nodes[i]->page;
      for (size_t i = table.nodes.size(); i < table.pages.size(); ++i) {
        pages_.MoveDown(table.pages[i], device);
      }
    }
    for (Snapshot& snapshot : snapshots_) pages_.MoveDown(snapshot.tail_page, device);
  }
  if (states_ && states_->has_holes()) {
    for (Table& table : tables_) states_->MoveDown(table.state, device);
    for (Snapshot& snapshot : snapshots_) states_->MoveDown(snapshot.state, device);
  }
  SPILLWAY_RETURN_IF_ERROR(device.InsertFence()->Wait());
  pages_.Shrink(spare_pages);
  if (states_) states_->Shrink(spare_states);
  return absl::OkStatus();
}

void KvCache::PublishCounts() {
  const size_t idle = prefixes_.idle_count() + snapshots_.tail_pages();
  idle_pages_ = idle;
  live_pages_ = pages_.used() - idle;
  if (!states_) return;
  snapshot_count_ = snapshots_.size();
  live_states_ = states_->used() - snapshots_.size();
}

}  // namespace spillway
