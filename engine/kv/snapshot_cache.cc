#include "engine/kv/snapshot_cache.h"

#include <algorithm>

namespace spillway {

int SnapshotCache::MatchPrefix(int slot, Tokens tokens, std::string_view scope) {
  const std::optional<Entry> found = Find(tokens, scope);
  if (!found) return RadixCache::MatchPrefix(slot, {}, scope);
  const Snapshot& snapshot = **found;
  Touch(*found);
  const int length = RadixCache::MatchPrefix(slot, tokens.first(snapshot.tokens()), scope) +
                     static_cast<int>(snapshot.tail.size());

  const size_t tail_pages = snapshot.tail_pages();
  if (!Reserve(tail_pages, 1)) make_room_();
  while (size() > 1 && !Reserve(tail_pages, 1)) EvictSnapshot();
  std::vector<int32_t>& table = kv_.paged().table(slot);
  if (Reserve(tail_pages, 1)) {
    states_.Attach(slot, states_.pool().AllocateCopy(snapshot.state, device_), length);
    if (tail_pages > 0) table.push_back(page_pool().AllocateCopy(snapshot.tail_page, device_));
  } else {
    // Taking the snapshot itself needs no memory, so a hit never fails.
    const Snapshot taken = Extract(*found);
    states_.Attach(slot, taken.state, length);
    if (tail_pages > 0) table.push_back(taken.tail_page);
  }
  return length;
}

int SnapshotCache::SharedTokens(Tokens tokens, std::string_view scope) const {
  const std::optional<Entry> found = Find(tokens, scope);
  return found ? RadixCache::SharedTokens(tokens.first((*found)->tokens()), scope) : 0;
}

void SnapshotCache::CopyToSnapshot(int slot, Tokens tokens) {
  SPILLWAY_CHECK(tokens.size() % kPageTokens == 0);
  std::optional<Snapshot> snapshot = Prepare(slot, tokens);
  if (!snapshot) return;
  while (evictable_bytes() + kv_.shape().state_bytes() > max_evictable_bytes_) EvictSnapshot();
  if (!Reserve(0, 1)) make_room_();
  EvictForStates(1, /*kept=*/0);
  if (!Reserve(0, 1)) return;
  snapshot->state = states_.pool().AllocateCopy(states_.block(slot), device_);
  Insert(*std::move(snapshot));
}

void SnapshotCache::MoveToSnapshot(int slot, Tokens tokens) {
  std::optional<Snapshot> snapshot = Prepare(slot, tokens);
  if (!snapshot) return;
  snapshot->state = states_.Detach(slot);
  if (!snapshot->tail.empty()) {
    snapshot->tail_page = kv_.paged().table(slot).back();
    kv_.paged().table(slot).pop_back();
  }
  Insert(*std::move(snapshot));
}

void SnapshotCache::TouchSnapshot(Tokens tokens, std::string_view scope) {
  if (const std::optional<Entry> found = Find(tokens, scope)) Touch(*found);
}

CacheCounts SnapshotCache::counts() const {
  const CacheCounts pages = RadixCache::counts();
  const size_t tails = std::min(pages.live_pages, tail_pages_.load());
  const size_t states = states_.pool().used();
  const size_t snapshots = std::min(states, size());
  return {pages.live_pages - tails, pages.evictable_pages + tails, states - snapshots, snapshots};
}

void SnapshotCache::Release(int slot) {
  PrefixTree::Node* last = path(slot).last();
  ReleasePages(slot);
  states_.pool().Free(states_.Detach(slot));
  Prune(last);
  EnforceLimit();
}

void SnapshotCache::EvictForStates(size_t states, size_t kept) {
  while (size() > kept && !states_.pool().Reserve(states)) EvictSnapshot();
}

auto SnapshotCache::Find(Tokens tokens, std::string_view scope) const -> std::optional<Entry> {
  std::optional<Entry> longest;
  const PrefixTree::Node* node = nullptr;
  for (size_t page = 0; page < tokens.size() / kPageTokens; ++page) {
    node = tree().Find(node, TokensOfPage(tokens, page), scope);
    if (node == nullptr || !node->pinned()) break;
    if (const auto here = FindAt(node, tokens.subspan((page + 1) * kPageTokens))) longest = here;
  }
  return longest;
}

auto SnapshotCache::FindAt(const PrefixTree::Node* node, Tokens rest) const
    -> std::optional<Entry> {
  std::optional<Entry> best;
  for (auto [next, last] = by_node_.equal_range(node); next != last; ++next) {
    const std::vector<int32_t>& tail = next->second->tail;
    if (std::ranges::mismatch(tail, rest).in1 != tail.end()) continue;
    if (!best || tail.size() > (*best)->tail.size()) best = next->second;
  }
  return best;
}

auto SnapshotCache::Prepare(int slot, Tokens tokens) -> std::optional<Snapshot> {
  SPILLWAY_CHECK(states_.position(slot) == std::ssize(tokens));
  InsertPrefix(slot, tokens);
  const size_t pages = path(slot).nodes.size();
  if (pages == 0 || kv_.shape().state_bytes() > max_evictable_bytes_) return std::nullopt;
  const Tokens tail = tokens.subspan(pages * kPageTokens);
  const std::optional<Entry> same = FindAt(path(slot).last(), tail);
  if (same && (*same)->tail.size() == tail.size()) {
    Touch(*same);
    return std::nullopt;
  }
  return Snapshot{path(slot).last(), pages, {tail.begin(), tail.end()}};
}

void SnapshotCache::Insert(Snapshot snapshot) {
  PrefixTree::Pin(*snapshot.node);
  ++snapshot_count_;
  tail_pages_ += snapshot.tail_pages();
  const auto entry = lru_.insert(lru_.end(), std::move(snapshot));
  by_node_.emplace(entry->node, entry);
}

SnapshotCache::Snapshot SnapshotCache::Extract(Entry entry) {
  auto indexed = by_node_.lower_bound(entry->node);
  while (indexed->second != entry) ++indexed;
  by_node_.erase(indexed);
  Snapshot snapshot = std::move(*entry);
  lru_.erase(entry);
  --snapshot_count_;
  tail_pages_ -= snapshot.tail_pages();
  PrefixTree::Unpin(*snapshot.node);
  return snapshot;
}

void SnapshotCache::Erase(Entry entry) {
  const Snapshot snapshot = Extract(entry);
  states_.pool().Free(snapshot.state);
  page_pool().Free(snapshot.tail_page);
  Prune(snapshot.node);
}

void SnapshotCache::EnforceLimit() {
  if (evictable_bytes() <= max_evictable_bytes_) return;
  // A snapshot that would not fit even alone goes first, so that it does not push the others out.
  for (auto next = lru_.begin(); next != lru_.end();) {
    const auto entry = next++;
    const size_t bytes =
        (entry->pages + entry->tail_pages()) * kv_.shape().page_bytes() + kv_.shape().state_bytes();
    if (bytes > max_evictable_bytes_ && !entry->node->locked()) Erase(entry);
  }
  while (evictable_bytes() > max_evictable_bytes_) EvictSnapshot();
}

void SnapshotCache::MoveBlocksDown() {
  RadixCache::MoveBlocksDown();
  states_.MoveDown(device_);
  for (Snapshot& snapshot : lru_) {
    page_pool().MoveDown(snapshot.tail_page, device_);
    states_.pool().MoveDown(snapshot.state, device_);
  }
}

}  // namespace spillway
