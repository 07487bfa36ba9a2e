#include "server/api/json_text.h"

#include <nlohmann/json.hpp>

#include "base/ordered_json.h"

namespace spillway {

std::string Quote(std::string_view text) {
  return OrderedJson(text).dump(-1, ' ', /*ensure_ascii=*/false,
                                OrderedJson::error_handler_t::replace);
}

}  // namespace spillway
