#include "engine/kv/prefix_tree.h"

#include <algorithm>

namespace spillway {

PrefixTree::Node::Key PrefixTree::KeyOf(const Node* parent, PageTokens tokens,
                                        std::string_view scope) {
  Node::Key key = {parent, {}, std::string(parent == nullptr ? scope : "")};
  std::ranges::copy(tokens, std::get<1>(key).begin());
  return key;
}

PrefixTree::Node* PrefixTree::Find(const Node* parent, PageTokens tokens,
                                   std::string_view scope) const {
  const auto found = nodes_.find(KeyOf(parent, tokens, scope));
  return found == nodes_.end() ? nullptr : &found->second;
}

PrefixTree::Node& PrefixTree::Insert(Node* parent, PageTokens tokens, std::string_view scope,
                                     int32_t page) {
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

void PrefixTree::Lock(Node& node) {
  if (node.locks_++ == 0) lru_.erase(node.lru_entry_);
}

void PrefixTree::Unlock(Node& node) {
  if (--node.locks_ == 0) node.lru_entry_ = lru_.insert(lru_.end(), &node);
}

void PrefixTree::AddPins(Node* node, int pins) {
  for (; node != nullptr; node = node->parent_) node->pins_ += pins;
}

int32_t PrefixTree::Erase(Node& node) {
  const int32_t page = node.page;
  lru_.erase(node.lru_entry_);
  nodes_.erase(nodes_.find(*node.key_));
  return page;
}

}  // namespace spillway
