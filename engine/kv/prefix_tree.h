#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <list>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <tuple>

#include "kernels/api/kv_format.h"

namespace spillway {

// A tree of full pages, in which the path to a page spells all the tokens up to its end. Tokens are
// compared, not hashes of them, so no prompt can be given another's page. Each scope has a root of
// its own, and so shares nothing with the others.
//
// A slot that locks a node also locks its ancestors, and unlocks the deepest first. So the least
// recently used of the unlocked nodes is always a leaf.
class PrefixTree {
 public:
  using PageTokens = std::span<const int32_t, kPageTokens>;

  class Node {
   public:
    [[nodiscard]] bool locked() const { return locks_ > 0; }
    [[nodiscard]] bool pinned() const { return pins_ > 0; }
    [[nodiscard]] Node* parent() const { return parent_; }

    int32_t page = 0;

   private:
    friend PrefixTree;
    using Key = std::tuple<const Node*, std::array<int32_t, kPageTokens>, std::string>;

    const Key* key_ = nullptr;
    Node* parent_ = nullptr;
    int locks_ = 0;
    int pins_ = 0;
    std::list<Node*>::iterator lru_entry_;
  };

  // `parent` is null for a sequence's first page. Find returns null if there is no such node.
  [[nodiscard]] Node* Find(const Node* parent, PageTokens tokens, std::string_view scope) const {
    const auto found = nodes_.find(KeyOf(parent, tokens, scope));
    return found == nodes_.end() ? nullptr : &found->second;
  }
  // Locks the node for these tokens. If there is none yet, it is made with `page`.
  Node& Insert(Node* parent, PageTokens tokens, std::string_view scope, int32_t page) {
    const auto [entry, added] = nodes_.try_emplace(KeyOf(parent, tokens, scope));
    Node& node = entry->second;
    if (added) {
      node.page = page;
      node.key_ = &entry->first;
      node.parent_ = parent;
      node.locks_ = 1;
    } else {
      Lock(node);
    }
    return node;
  }

  void Lock(Node& node) {
    if (node.locks_++ == 0) lru_.erase(node.lru_entry_);
  }
  void Unlock(Node& node) {
    if (--node.locks_ == 0) node.lru_entry_ = lru_.insert(lru_.end(), &node);
  }
  // A pin says that a snapshot needs the node and its ancestors. It does not lock them.
  static void Pin(Node& node) { AddPins(&node, 1); }
  static void Unpin(Node& node) { AddPins(&node, -1); }

  [[nodiscard]] size_t unlocked_count() const { return lru_.size(); }
  [[nodiscard]] Node& least_recently_used() const { return *lru_.front(); }
  // Removes an unlocked leaf, and returns its page.
  int32_t Erase(Node& node) {
    const int32_t page = node.page;
    lru_.erase(node.lru_entry_);
    nodes_.erase(nodes_.find(*node.key_));
    return page;
  }

  template <typename Visit>
  void ForEachNode(Visit visit) {
    for (auto& [key, node] : nodes_) visit(node);
  }

 private:
  static Node::Key KeyOf(const Node* parent, PageTokens tokens, std::string_view scope) {
    Node::Key key = {parent, {}, std::string(parent == nullptr ? scope : "")};
    std::ranges::copy(tokens, std::get<1>(key).begin());
    return key;
  }
  static void AddPins(Node* node, int pins) {
    for (; node != nullptr; node = node->parent_) node->pins_ += pins;
  }

  mutable std::map<Node::Key, Node> nodes_;  // so that one Find serves readers and writers
  std::list<Node*> lru_;                     // the unlocked nodes, least recently used first
};

inline PrefixTree::PageTokens TokensOfPage(std::span<const int32_t> tokens, size_t index) {
  return tokens.subspan(index * kPageTokens).first<kPageTokens>();
}

}  // namespace spillway
