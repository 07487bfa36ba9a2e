// The prefix cache of a model with recurrent layers.

#include <utility>

#include "engine/kv/kv_cache.h"

namespace spillway {

int KvCache::Resume(int slot, std::span<const int32_t> tokens, std::string_view scope,
                    Device& device, const SeekRoom& seek_room) {
  const SnapshotList::Place* found = FindSnapshot(tokens, scope);
  if (found == nullptr) return Recall(slot, {}, scope);
  const auto snapshot = *found;
  snapshots_.Touch(snapshot);
  Table& table = tables_[slot];
  table.state_position = Recall(slot, tokens.first(snapshot->tokens()), scope) +
                         static_cast<int>(snapshot->tail.size());

  const size_t tail_pages = snapshot->tail.empty() ? 0 : 1;
  if (!Reserve(tail_pages, 1)) seek_room();
  while (snapshots_.size() > 1 && !Reserve(tail_pages, 1)) DropSnapshot();
  if (Reserve(tail_pages, 1)) {
    table.state = states_->TakeCopyOf(snapshot->state, device);
    if (tail_pages > 0) table.pages.push_back(pages_.TakeCopyOf(snapshot->tail_page, device));
  } else {
    // Taking the snapshot itself needs no memory, so a hit never fails.
    const Snapshot taken = snapshots_.Remove(snapshot);
    PrefixTree::Unpin(*taken.node);
    table.state = taken.state;
    if (tail_pages > 0) table.pages.push_back(taken.tail_page);
  }
  PublishCounts();
  return table.state_position;
}

void KvCache::KeepState(int slot, std::span<const int32_t> tokens, Device& device,
                        const SeekRoom& seek_room) {
  SPILLWAY_CHECK(tokens.size() % kPageTokens == 0);
  std::optional<Snapshot> snapshot = BeginSnapshot(slot, tokens);
  if (!snapshot) return;
  while (idle_bytes() + shape_.state_bytes() > most_idle_bytes_) DropSnapshot();
  if (!Reserve(0, 1)) seek_room();
  ReuseSnapshots(1, /*kept=*/0);
  if (!Reserve(0, 1)) return;
  snapshot->state = states_->TakeCopyOf(tables_[slot].state, device);
  Add(*std::move(snapshot));
}

void KvCache::LeaveState(int slot, std::span<const int32_t> tokens) {
  if (std::optional<Snapshot> snapshot = BeginSnapshot(slot, tokens)) {
    Table& table = tables_[slot];
    snapshot->state = std::exchange(table.state, kNoBlock);
    if (!snapshot->tail.empty()) {
      snapshot->tail_page = table.pages.back();
      table.pages.pop_back();
    }
    Add(*std::move(snapshot));
  }
  Release(slot);
}

void KvCache::RenewState(std::span<const int32_t> tokens, std::string_view scope) {
  if (const SnapshotList::Place* found = FindSnapshot(tokens, scope)) snapshots_.Touch(*found);
}

void KvCache::ReuseSnapshots(size_t states, size_t kept) {
  while (snapshots_.size() > kept && !states_->Reserve(states)) DropSnapshot();
}

const SnapshotList::Place* KvCache::FindSnapshot(std::span<const int32_t> tokens,
                                                 std::string_view scope) const {
  const SnapshotList::Place* longest = nullptr;
  const PrefixTree::Node* node = nullptr;
  for (size_t page = 0; page < tokens.size() / kPageTokens; ++page) {
    node = prefixes_.Find(node, TokensOfPage(tokens, page), scope);
    if (node == nullptr || !node->pinned()) break;
    const auto* here = snapshots_.Find(node, tokens.subspan((page + 1) * kPageTokens));
    if (here != nullptr) longest = here;
  }
  return longest;
}

std::optional<Snapshot> KvCache::BeginSnapshot(int slot, std::span<const int32_t> tokens) {
  const Table& table = tables_[slot];
  SPILLWAY_CHECK(table.state_position == std::ssize(tokens));
  Remember(slot, tokens);
  if (table.nodes.empty() || shape_.state_bytes() > most_idle_bytes_) return std::nullopt;
  const std::span<const int32_t> tail = tokens.subspan(table.nodes.size() * kPageTokens);
  const SnapshotList::Place* same = snapshots_.Find(table.last_node(), tail);
  if (same != nullptr && (*same)->tail.size() == tail.size()) {
    snapshots_.Touch(*same);
    return std::nullopt;
  }
  return Snapshot{table.last_node(), table.nodes.size(), {tail.begin(), tail.end()}};
}

void KvCache::Add(Snapshot snapshot) {
  PrefixTree::Pin(*snapshot.node);
  snapshots_.Add(std::move(snapshot));
  PublishCounts();
}

void KvCache::Drop(SnapshotList::Place place) {
  const Snapshot snapshot = snapshots_.Remove(place);
  states_->Free(snapshot.state);
  if (!snapshot.tail.empty()) pages_.Free(snapshot.tail_page);
  PrefixTree::Unpin(*snapshot.node);
  Prune(snapshot.node);
}

void KvCache::Prune(PrefixTree::Node* node) {
  while (node != nullptr && !node->held() && !node->pinned()) {
    pages_.Free(prefixes_.Drop(*std::exchange(node, node->before())));
  }
  PublishCounts();
}

void KvCache::EnforceLimit() {
  if (idle_bytes() <= most_idle_bytes_) return;
  // One that would not fit even alone must not push the others out first.
  for (auto next = snapshots_.begin(); next != snapshots_.end();) {
    const auto place = next++;
    const size_t pages = place->pages + (place->tail.empty() ? 0 : 1);
    const size_t bytes = pages * shape_.page_bytes() + shape_.state_bytes();
    if (bytes > most_idle_bytes_ && !place->node->held()) Drop(place);
  }
  while (idle_bytes() > most_idle_bytes_) DropSnapshot();
}

}  // namespace spillway
