#include "server/service/json_bounds.h"

#include "server/service/request_limits.h"

namespace spillway {

absl::Status CheckJsonBounds(std::string_view json, size_t max_values) {
  int depth = 0;
  size_t values = 1;
  bool in_string = false;
  for (size_t i = 0; i < json.size(); ++i) {
    const char byte = json[i];
    if (in_string) {
      if (byte == '\\') ++i;
      in_string = byte != '"';
    } else if (byte == '"') {
      in_string = true;
    } else if (byte == '[' || byte == '{') {
      ++values;
      if (++depth > kMaxJsonDepth) {
        return InvalidArgument("is nested more than {} levels deep; flatten it", kMaxJsonDepth);
      }
    } else if (byte == ']' || byte == '}') {
      --depth;
    } else if (byte == ',') {
      ++values;
    }
  }
  if (values > max_values) {
    return InvalidArgument("holds more than {} JSON values; send less", max_values);
  }
  return absl::OkStatus();
}

}  // namespace spillway
