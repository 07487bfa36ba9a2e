#pragma once

// absl::Status carries whatever a user or a file can cause. SPILLWAY_CHECK is for our own bugs.

#include <fmt/core.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace spillway {

template <typename... Args>
absl::Status InvalidArgument(fmt::format_string<Args...> format, Args&&... args) {
  return absl::InvalidArgumentError(fmt::format(format, std::forward<Args>(args)...));
}

// Older Abseil releases return their own string_view, which fmt cannot print.
inline std::string MessageOf(const absl::Status& status) { return std::string(status.message()); }

[[noreturn]] inline void FailCheck(const char* condition, const char* file, int line) {
  fmt::print(stderr, "spillway: internal error at {}:{}: {}\n", file, line, condition);
  std::abort();
}

}  // namespace spillway

#define SPILLWAY_CHECK(condition) \
  ((condition) ? static_cast<void>(0) : ::spillway::FailCheck(#condition, __FILE__, __LINE__))

#define SPILLWAY_RETURN_IF_ERROR(expression)                                \
  do {                                                                      \
    if (absl::Status failure = (expression); !failure.ok()) return failure; \
  } while (false)

#define SPILLWAY_JOIN_INNER(left, right) left##right
#define SPILLWAY_JOIN(left, right) SPILLWAY_JOIN_INNER(left, right)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define SPILLWAY_ASSIGN_OR_RETURN(target, expression)                                           \
  auto SPILLWAY_JOIN(result_, __LINE__) = (expression);                                         \
  if (!SPILLWAY_JOIN(result_, __LINE__).ok()) return SPILLWAY_JOIN(result_, __LINE__).status(); \
  target = *std::move(SPILLWAY_JOIN(result_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)
