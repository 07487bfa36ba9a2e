#include "server/api/reply_format.h"

#include <charconv>

#include "server/service/errors.h"

namespace spillway {

absl::Status RenameField(const absl::Status& error, std::string_view from, std::string_view to) {
  std::string param = ParamOf(error);
  if (!param.starts_with(from)) return error;
  param.replace(0, from.size(), to);
  std::string message(MessageOf(error));
  if (message.starts_with(from)) message.replace(0, from.size(), to);
  return WithErrorCode(WithParam(absl::Status(error.code(), message), param), ErrorCodeOf(error));
}

std::optional<size_t> ToolIndexOf(const absl::Status& error) {
  constexpr std::string_view kStart = "tools[";
  const std::string param = ParamOf(error);
  if (!param.starts_with(kStart)) return std::nullopt;
  size_t index = 0;
  const auto parsed = std::from_chars(&param[kStart.size()], param.data() + param.size(), index);
  return parsed.ec == std::errc() ? std::optional(index) : std::nullopt;
}

}  // namespace spillway
