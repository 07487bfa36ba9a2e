#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/status.h"

namespace spillway {

// A place in a request, under the names of OpenAI's chat API.
struct FieldPath {
  std::string field;            // "tools"
  std::optional<size_t> index;  // of an entry of that list
  std::string member;           // of that entry: "function.name"

  [[nodiscard]] std::string ToString() const;  // "tools[2].function.name"
};

// A status can carry the field that caused it, and one of OpenAI's error codes.
absl::Status WithParam(absl::Status status, std::string_view param);
absl::Status WithErrorCode(absl::Status status, std::string_view code);
FieldPath FieldPathOf(const absl::Status& status);
std::string ParamOf(const absl::Status& status);  // the path as text, or empty
std::string ErrorCodeOf(const absl::Status& status);

// The numbers of an error about a prompt that is too long, for an API that words it in its own way.
struct PromptOverflow {
  size_t tokens = 0;  // a lower bound, if counting stopped early
  size_t max_context = 0;
};
absl::Status WithPromptOverflow(absl::Status status, PromptOverflow overflow);
std::optional<PromptOverflow> PromptOverflowOf(const absl::Status& status);

// An InvalidArgument whose message is the field's path followed by `problem`. It also carries the
// two apart, so that an API with other field names can word its own message.
absl::Status FieldError(const FieldPath& path, std::string_view problem);

template <typename... Args>
absl::Status BadField(const FieldPath& path, fmt::format_string<Args...> problem, Args&&... args) {
  return FieldError(path, fmt::format(problem, std::forward<Args>(args)...));
}

template <typename... Args>
absl::Status BadField(std::string_view field, fmt::format_string<Args...> problem, Args&&... args) {
  return FieldError({std::string(field)}, fmt::format(problem, std::forward<Args>(args)...));
}

// The same error about the field `param`. The message of a FieldError is worded again.
absl::Status RenameField(const absl::Status& error, std::string_view param);

// A client's text, cut short and made printable so that a message can quote it.
std::string Printable(std::string_view text);

}  // namespace spillway
