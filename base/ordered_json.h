#pragma once

#include <algorithm>
#include <functional>
#include <iterator>
#include <nlohmann/json_fwd.hpp>
#include <string_view>
#include <utility>
#include <vector>

namespace spillway {

// A JSON object's members in the order they were written. nlohmann::ordered_map searches all
// members to add one, which makes parsing quadratic. This list adds without searching, so a key may
// repeat, and the last one counts.
template <typename Key, typename Value, typename... Unused>
struct MemberList : std::vector<std::pair<Key, Value>> {
  using key_type = Key;
  using mapped_type = Value;
  using key_compare = std::equal_to<>;

  Value& operator[](Key key) { return this->emplace_back(std::move(key), Value()).second; }

  std::pair<typename std::vector<std::pair<Key, Value>>::iterator, bool> emplace(Key key,
                                                                                 Value value) {
    this->emplace_back(std::move(key), std::move(value));
    return {std::prev(this->end()), true};
  }

  [[nodiscard]] const Value* Find(std::string_view key) const {
    const auto found = std::find_if(this->rbegin(), this->rend(),
                                    [&](const auto& member) { return member.first == key; });
    return found == this->rend() ? nullptr : &found->second;
  }
};

// Requests are parsed into this type, because the order of a schema's keys decides the order in
// which the model writes them.
using OrderedJson = nlohmann::basic_json<MemberList>;

}  // namespace spillway
