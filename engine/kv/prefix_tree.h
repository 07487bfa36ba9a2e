#pragma once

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

// Full pages, found by all the tokens up to their end. Tokens are compared, not hashes of them, so
// no prompt can be given another's page. Each scope has first pages of its own, and so shares
// nothing with the others.
//
// Whoever holds a node holds all those before it, and lets go of the last first. So the node that
// has been idle longest never has any after it.
class PrefixTree {
 public:
  using PageTokens = std::span<const int32_t, kPageTokens>;

  class Node {
   public:
    [[nodiscard]] bool held() const { return holders_ > 0; }
    [[nodiscard]] bool pinned() const { return pins_ > 0; }
    [[nodiscard]] Node* before() const { return before_; }

    int32_t page = 0;

   private:
    friend PrefixTree;
    using Key = std::tuple<const Node*, std::array<int32_t, kPageTokens>, std::string>;

    const Key* key_ = nullptr;
    Node* before_ = nullptr;
    int holders_ = 0;
    int pins_ = 0;
    std::list<Node*>::iterator idle_place_;
  };

  // `before` is null for a sequence's first page. Find returns null if there is no such node.
  [[nodiscard]] Node* Find(const Node* before, PageTokens tokens, std::string_view scope);
  [[nodiscard]] const Node* Find(const Node* before, PageTokens tokens,
                                 std::string_view scope) const;
  // Holds the node for these tokens. It is made with `page` only if there is none yet.
  Node& Add(Node* before, PageTokens tokens, std::string_view scope, int32_t page);

  void Hold(Node& node);
  void LetGo(Node& node);
  // A pin marks a node and all those before it as needed by a snapshot. They can still be idle.
  static void Pin(Node& node) { AddPins(&node, 1); }
  static void Unpin(Node& node) { AddPins(&node, -1); }

  [[nodiscard]] size_t idle_count() const { return idle_.size(); }
  // Removes the node that has been idle longest, and returns its page.
  int32_t DropIdle() { return Drop(*idle_.front()); }
  // The same for any idle node with none after it.
  int32_t Drop(Node& node);

  template <typename Visit>
  void ForEachNode(Visit visit) {
    for (auto& [key, node] : nodes_) visit(node);
  }

 private:
  static Node::Key KeyOf(const Node* before, PageTokens tokens, std::string_view scope);
  static void AddPins(Node* node, int pins);

  std::map<Node::Key, Node> nodes_;
  std::list<Node*> idle_;  // longest first
};

inline PrefixTree::PageTokens TokensOfPage(std::span<const int32_t> tokens, size_t index) {
  return tokens.subspan(index * kPageTokens).first<kPageTokens>();
}

}  // namespace spillway
