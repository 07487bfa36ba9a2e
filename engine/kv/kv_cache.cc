#include "engine/kv/kv_cache.h"

#include <algorithm>
#include <utility>

#include "kernels/api/sizes.h"

namespace spillway {
namespace {

PrefixTree::PageTokens TokensOfPage(std::span<const int32_t> tokens, size_t index) {
  return tokens.subspan(index * kPageTokens).first<kPageTokens>();
}

}  // namespace

size_t KvCache::MissingPages(int slot, int tokens) const {
  const size_t needed = CeilDiv(tokens, kPageTokens);
  return needed - std::min(needed, tables_[slot].pages.size());
}

bool KvCache::Reserve(size_t pages) {
  const auto grow = [&] { return region_.GrowTo((used_pages() + pages) * shape_.page_bytes()); };
  if (grow()) return true;
  if (prefixes_.idle_count() == 0) return false;
  DropPrefixes(used_pages() + pages - region_.size() / shape_.page_bytes());
  return grow();
}

void KvCache::Extend(int slot, int tokens) {
  const size_t missing = MissingPages(slot, tokens);
  if (missing == 0) return;
  for (size_t i = 0; i < missing; ++i) tables_[slot].pages.push_back(TakePage());
  PublishCounts();
}

void KvCache::Release(int slot) {
  auto& [pages, nodes] = tables_[slot];
  for (size_t i = nodes.size(); i < pages.size(); ++i) holes_.push(pages[i]);
  for (; !nodes.empty(); nodes.pop_back()) prefixes_.LetGo(*nodes.back());
  pages.clear();
  DropPrefixes(prefixes_.idle_count() - std::min(prefixes_.idle_count(), most_idle_pages_));
}

void KvCache::Remember(int slot, std::span<const int32_t> tokens) {
  Table& table = tables_[slot];
  for (size_t i = table.nodes.size(); i < tokens.size() / kPageTokens; ++i) {
    int32_t& page = table.pages.at(i);
    PrefixTree::Node& node = prefixes_.Add(table.last_node(), TokensOfPage(tokens, i), page);
    table.nodes.push_back(&node);
    if (node.page == page) continue;
    // Another sequence got there first, and one copy is enough.
    holes_.push(std::exchange(page, node.page));
    PublishCounts();
  }
}

int KvCache::Recall(int slot, std::span<const int32_t> tokens) {
  Table& table = tables_[slot];
  SPILLWAY_CHECK(table.pages.empty());
  for (size_t i = 0; i < tokens.size() / kPageTokens; ++i) {
    PrefixTree::Node* node = prefixes_.Find(table.last_node(), TokensOfPage(tokens, i));
    if (node == nullptr) break;
    prefixes_.Hold(*node);
    table.nodes.push_back(node);
    table.pages.push_back(node->page);
  }
  PublishCounts();
  return static_cast<int>(table.pages.size()) * kPageTokens;
}

int KvCache::SharedTokens(std::span<const int32_t> tokens) const {
  size_t pages = 0;
  for (const PrefixTree::Node* node = nullptr; pages < tokens.size() / kPageTokens; ++pages) {
    node = prefixes_.Find(node, TokensOfPage(tokens, pages));
    if (node == nullptr || !node->held()) break;
  }
  return static_cast<int>(pages) * kPageTokens;
}

void KvCache::DropPrefixes(size_t pages) {
  for (; pages > 0 && prefixes_.idle_count() > 0; --pages) holes_.push(prefixes_.DropIdle());
  PublishCounts();
}

absl::Status KvCache::Compact(Device& device, size_t spare_pages) {
  const size_t used = used_pages();
  const size_t bytes = shape_.page_bytes();
  const auto move_down = [&](int32_t& page) {
    if (static_cast<size_t>(page) < used) return;
    const int32_t hole = TakePage();
    device.Copy(region_.base() + hole * bytes, region_.base() + page * bytes, bytes);
    page = hole;
  };
  if (!holes_.empty()) {
    prefixes_.ForEachNode([&](PrefixTree::Node& node) { move_down(node.page); });
    for (auto& [pages, nodes] : tables_) {
      for (size_t i = 0; i < nodes.size(); ++i) pages[i] = nodes[i]->page;
      for (size_t i = nodes.size(); i < pages.size(); ++i) move_down(pages[i]);
    }
  }
  holes_ = {};
  end_page_ = used;
  SPILLWAY_RETURN_IF_ERROR(device.InsertFence()->Wait());
  region_.ShrinkTo((used + spare_pages) * bytes);
  return absl::OkStatus();
}

int32_t KvCache::TakePage() {
  if (holes_.empty()) {
    SPILLWAY_CHECK((end_page_ + 1) * shape_.page_bytes() <= region_.size());
    return static_cast<int32_t>(end_page_++);
  }
  const int32_t page = holes_.top();
  holes_.pop();
  return page;
}

void KvCache::PublishCounts() {
  idle_pages_ = prefixes_.idle_count();
  live_pages_ = used_pages() - prefixes_.idle_count();
}

}  // namespace spillway
