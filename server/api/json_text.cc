#include "server/api/json_text.h"

#include <nlohmann/json.hpp>

#include "base/ordered_json.h"

namespace spillway {

std::string Quote(std::string_view text) {
  return OrderedJson(text).dump(-1, ' ', /*ensure_ascii=*/false,
                                OrderedJson::error_handler_t::replace);
}

std::string QuoteOrNull(const std::optional<std::string>& text) {
  return text ? Quote(*text) : "null";
}

const char* BoolOrNull(std::optional<bool> flag) {
  if (!flag) return "null";
  return *flag ? "true" : "false";
}

}  // namespace spillway
