#include "server/api/json_text.h"

#include <nlohmann/json.hpp>

#include "server/api/wire_json.h"

namespace spillway {

std::string Quote(std::string_view text) {
  return WireJson(text).dump(-1, ' ', /*ensure_ascii=*/false, WireJson::error_handler_t::replace);
}

}  // namespace spillway
