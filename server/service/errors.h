#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "base/status.h"

namespace spillway {

// A status can name the request's field that caused it, and carry one of OpenAI's error codes.
absl::Status WithParam(absl::Status status, std::string_view param);
absl::Status WithErrorCode(absl::Status status, std::string_view code);
std::string ParamOf(const absl::Status& status);  // empty if there is none
std::string ErrorCodeOf(const absl::Status& status);

// An InvalidArgument whose message starts with the field's name.
template <typename... Args>
absl::Status BadField(std::string_view param, fmt::format_string<Args...> problem, Args&&... args) {
  return WithParam(
      InvalidArgument("{} {}", param, fmt::format(problem, std::forward<Args>(args)...)), param);
}

// A client's text, cut short and made printable so that a message can quote it.
std::string Printable(std::string_view text);

}  // namespace spillway
