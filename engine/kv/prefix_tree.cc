#include "engine/kv/prefix_tree.h"

#include <algorithm>

namespace spillway {

PrefixTree::Node::Key PrefixTree::KeyOf(const Node* before, PageTokens tokens,
                                        std::string_view scope) {
  Node::Key key = {before, {}, std::string(before == nullptr ? scope : "")};
  std::ranges::copy(tokens, std::get<1>(key).begin());
  return key;
}

PrefixTree::Node* PrefixTree::Find(const Node* before, PageTokens tokens, std::string_view scope) {
  const auto found = nodes_.find(KeyOf(before, tokens, scope));
  return found == nodes_.end() ? nullptr : &found->second;
}

const PrefixTree::Node* PrefixTree::Find(const Node* before, PageTokens tokens,
                                         std::string_view scope) const {
  const auto found = nodes_.find(KeyOf(before, tokens, scope));
  return found == nodes_.end() ? nullptr : &found->second;
}

PrefixTree::Node& PrefixTree::Add(Node* before, PageTokens tokens, std::string_view scope,
                                  int32_t page) {
  const auto [place, added] = nodes_.try_emplace(KeyOf(before, tokens, scope));
  Node& node = place->second;
  if (added) {
    node.page = page;
    node.key_ = &place->first;
    node.before_ = before;
    node.holders_ = 1;
  } else {
    Hold(node);
  }
  return node;
}

void PrefixTree::Hold(Node& node) {
  if (node.holders_++ == 0) idle_.erase(node.idle_place_);
}

void PrefixTree::LetGo(Node& node) {
  if (--node.holders_ == 0) node.idle_place_ = idle_.insert(idle_.end(), &node);
}

void PrefixTree::AddPins(Node* node, int pins) {
  for (; node != nullptr; node = node->before_) node->pins_ += pins;
}

int32_t PrefixTree::Drop(Node& node) {
  const int32_t page = node.page;
  idle_.erase(node.idle_place_);
  nodes_.erase(nodes_.find(*node.key_));
  return page;
}

}  // namespace spillway
