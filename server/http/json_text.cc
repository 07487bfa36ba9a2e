#include "server/http/json_text.h"

#include <nlohmann/json.hpp>

namespace spillway {

std::string Quote(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', /*ensure_ascii=*/false,
                                   nlohmann::json::error_handler_t::replace);
}

}  // namespace spillway
