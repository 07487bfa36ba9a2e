#pragma once

// Parses a JSON Schema, resolves its references, and reads each subschema's keywords into a struct.
// It hides the differences between the drafts of the standard.

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "engine/text/grammar/regex/regex_parser.h"

namespace spillway {

using Schema = nlohmann::json;

// What to do with a keyword that is malformed or cannot be enforced.
enum class OnUnsupported : uint8_t { kRefuse, kIgnore };

enum class ValueKind : uint8_t { kNull, kBoolean, kNumber, kString, kArray, kObject };
inline constexpr std::array kValueKinds = {ValueKind::kNull,   ValueKind::kBoolean,
                                           ValueKind::kNumber, ValueKind::kString,
                                           ValueKind::kArray,  ValueKind::kObject};
constexpr unsigned BitOf(ValueKind kind) { return 1U << static_cast<int>(kind); }
constexpr bool IsScalar(ValueKind kind) { return kind < ValueKind::kArray; }
ValueKind KindOf(const Schema& value);

// Bounds on a length, or on a number of items or properties.
struct Counts {
  int32_t min = 0;
  int32_t max = kUnbounded;

  bool operator==(const Counts&) const = default;
  Counts operator&(Counts other) const {
    return {.min = std::max(min, other.min), .max = std::min(max, other.max)};
  }
};

struct NumberBound {
  const Schema* value = nullptr;
  bool is_minimum = false;
  bool exclusive = false;
};

using Schemas = std::vector<const Schema*>;

// The keywords of one schema. Absent keywords are null or empty.
struct Keywords {
  std::vector<std::string_view> names;  // of the keywords that constrain, for messages

  unsigned kinds = ~0U;        // a bit for each kind that `type` and `enum` allow
  unsigned implied_kinds = 0;  // the kinds that the other keywords are about
  std::vector<Schemas> enums;  // `enum` and `const`

  Schemas all_of;  // and the target of `$ref`
  Schemas any_of;
  Schemas one_of;

  bool integer = false;
  std::vector<NumberBound> bounds;
  int32_t multiple_of = 0;

  Counts length;
  const Schema* pattern = nullptr;
  const Schema* format = nullptr;

  Counts item_count;
  Schemas prefix_items;
  const Schema* items = nullptr;
  const Schema* unevaluated_items = nullptr;

  Counts property_count;
  std::vector<std::string_view> required;
  const Schema* properties = nullptr;
  const Schema* pattern_properties = nullptr;
  const Schema* additional_properties = nullptr;
  const Schema* unevaluated_properties = nullptr;
  const Schema* property_names = nullptr;
};

// Owns a schema and its subschemas. The pointers that it returns last as long as it does.
class SchemaDocument {
 public:
  static absl::StatusOr<std::unique_ptr<SchemaDocument>> Parse(std::string_view text,
                                                               OnUnsupported on_unsupported);

  SchemaDocument(Schema root, OnUnsupported on_unsupported);

  [[nodiscard]] const Schema& root() const { return root_; }
  [[nodiscard]] const Schema& anything() const { return anything_; }
  // The position of an object's member among all members in the text. A Schema does not keep their
  // order.
  [[nodiscard]] size_t PositionOf(const Schema& member) const;
  absl::StatusOr<const Keywords*> Read(const Schema& schema);
  // Returns a schema that accepts only this array or object.
  const Schema& SchemaOfValue(const Schema& value);

  // These return their error under kRefuse, and OK under kIgnore.
  [[nodiscard]] absl::Status Refuse(absl::Status error) const;
  [[nodiscard]] absl::Status CannotEnforce(std::string_view what) const;

 private:
  void NotePositions(const Schema& value, const nlohmann::ordered_json& as_written);
  void FindResources(const Schema& value, const Schema& resource);
  absl::Status ReadKeyword(const Schema& schema, std::string_view name, const Schema& value,
                           Keywords& keywords) const;
  absl::Status ReadReference(const Schema& schema, const std::string& reference,
                             Keywords& keywords) const;

  const Schema root_;
  const Schema anything_ = true;
  const OnUnsupported on_unsupported_;
  // Maps a schema with a `$ref` to the nearest enclosing one with an `$id`, where its path starts.
  std::map<const Schema*, const Schema*> resources_;
  std::map<const Schema*, size_t> positions_;
  std::map<const Schema*, Keywords> keywords_;
  std::map<const Schema*, Schema> value_schemas_;
};

}  // namespace spillway
