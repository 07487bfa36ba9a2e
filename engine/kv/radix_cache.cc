#include "engine/kv/radix_cache.h"

#include <algorithm>
#include <utility>

namespace spillway {

int RadixCache::MatchPrefix(int slot, Tokens tokens, std::string_view scope) {
  std::vector<int32_t>& table = kv_.paged().table(slot);
  Path& path = paths_[slot];
  SPILLWAY_CHECK(table.empty());
  path.scope = scope;
  for (size_t i = 0; i < tokens.size() / kPageTokens; ++i) {
    PrefixTree::Node* node = tree_.Find(path.last(), TokensOfPage(tokens, i), scope);
    if (node == nullptr) break;
    tree_.Lock(*node);
    path.nodes.push_back(node);
    table.push_back(node->page);
  }
  PublishCount();
  return static_cast<int>(table.size()) * kPageTokens;
}

void RadixCache::InsertPrefix(int slot, Tokens tokens) {
  Path& path = paths_[slot];
  for (size_t i = path.nodes.size(); i < tokens.size() / kPageTokens; ++i) {
    int32_t& page = kv_.paged().table(slot).at(i);
    PrefixTree::Node& node = tree_.Insert(path.last(), TokensOfPage(tokens, i), path.scope, page);
    path.nodes.push_back(&node);
    if (node.page == page) continue;
    // Another sequence inserted these tokens first, and one copy is enough.
    page_pool().Free(std::exchange(page, node.page));
    PublishCount();
  }
}

int RadixCache::MatchLength(Tokens tokens, std::string_view scope, bool locked_only) const {
  size_t pages = 0;
  for (const PrefixTree::Node* node = nullptr; pages < tokens.size() / kPageTokens; ++pages) {
    node = tree_.Find(node, TokensOfPage(tokens, pages), scope);
    if (node == nullptr || (locked_only && !node->locked())) break;
  }
  return static_cast<int>(pages) * kPageTokens;
}

CacheCounts RadixCache::counts() const {
  // Another thread may see the two counts from different moments.
  const size_t used = page_pool().used();
  const size_t evictable = std::min(used, unlocked_pages_.load());
  return {.live_pages = used - evictable, .evictable_pages = evictable};
}

size_t RadixCache::evictable_bytes() const {
  const CacheCounts now = counts();
  return now.evictable_pages * kv_.shape().page_bytes() + now.snapshots * kv_.shape().state_bytes();
}

bool RadixCache::Reserve(size_t pages, size_t states) {
  if (kv_.Reserve(pages, states)) return true;
  if (tree_.unlocked_count() == 0) return false;
  Evict(page_pool().used() + pages - page_pool().capacity());
  return kv_.Reserve(pages, states);
}

void RadixCache::Release(int slot) {
  ReleasePages(slot);
  const size_t unlocked = tree_.unlocked_count();
  Evict(unlocked - std::min(unlocked, max_evictable_bytes_ / kv_.shape().page_bytes()));
}

void RadixCache::ReleasePages(int slot) {
  std::vector<PrefixTree::Node*>& nodes = paths_[slot].nodes;
  kv_.paged().Release(slot, /*shared=*/nodes.size());
  for (; !nodes.empty(); nodes.pop_back()) tree_.Unlock(*nodes.back());
}

void RadixCache::Evict(size_t pages) {
  SPILLWAY_CHECK(kv_.states() == nullptr);
  for (; pages > 0 && tree_.unlocked_count() > 0; --pages) {
    page_pool().Free(tree_.Erase(tree_.least_recently_used()));
  }
  PublishCount();
}

void RadixCache::Prune(PrefixTree::Node* node) {
  while (node != nullptr && !node->locked() && !node->pinned()) {
    page_pool().Free(tree_.Erase(*std::exchange(node, node->parent())));
  }
  PublishCount();
}

absl::Status RadixCache::Compact(size_t spare_pages, size_t spare_states) {
  MoveBlocksDown();
  SPILLWAY_RETURN_IF_ERROR(device_.InsertFence()->Wait());
  page_pool().Shrink(spare_pages);
  if (RecurrentStates* states = kv_.states()) states->pool().Shrink(spare_states);
  return absl::OkStatus();
}

void RadixCache::MoveBlocksDown() {
  if (!page_pool().has_holes()) return;
  tree_.ForEachNode([&](PrefixTree::Node& node) { page_pool().MoveDown(node.page, device_); });
  for (int slot = 0; slot < std::ssize(paths_); ++slot) {
    std::vector<int32_t>& table = kv_.paged().table(slot);
    const std::vector<PrefixTree::Node*>& shared = paths_[slot].nodes;
    for (size_t i = 0; i < shared.size(); ++i) table[i] = shared[i]->page;
    for (size_t i = shared.size(); i < table.size(); ++i) page_pool().MoveDown(table[i], device_);
  }
}

}  // namespace spillway
