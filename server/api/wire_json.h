#pragma once

#include <algorithm>
#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <utility>
#include <vector>

namespace spillway {

// A JSON object's members in the order they came, which decides the order of what a schema lets
// the model write. nlohmann::ordered_map searches all members to add one, which is quadratic. This
// never searches to add, so a key may repeat, and the last one counts.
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

  template <typename Name>
  [[nodiscard]] const Value* Find(const Name& name) const {
    const auto found = std::find_if(this->rbegin(), this->rend(),
                                    [&](const auto& member) { return member.first == name; });
    return found == this->rend() ? nullptr : &found->second;
  }
};

using WireJson = nlohmann::basic_json<MemberList>;

}  // namespace spillway
