#include "server/service/admission/json_bounds.h"

#include <algorithm>

#include "server/service/admission/request_bytes.h"
#include "server/service/request_limits.h"

namespace spillway {
namespace {

struct JsonExtent {
  int depth = 0;
  size_t values = 1;
  size_t blocks = 0;  // strings, arrays and objects, which are allocated one by one
  size_t text_bytes = 0;
};

JsonExtent MeasureJson(std::string_view json) {
  JsonExtent extent;
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < json.size(); ++i) {
    const char byte = json[i];
    if (in_string) {
      if (byte == '\\') ++i;
      in_string = byte != '"';
      ++extent.text_bytes;
    } else if (byte == '"') {
      in_string = true;
      ++extent.blocks;
    } else if (byte == '[' || byte == '{') {
      ++extent.values;
      ++extent.blocks;
      extent.depth = std::max(extent.depth, ++depth);
    } else if (byte == ']' || byte == '}') {
      --depth;
    } else if (byte == ',') {
      ++extent.values;
    }
  }
  return extent;
}

}  // namespace

absl::Status CheckJsonBounds(std::string_view json, size_t max_values) {
  const JsonExtent extent = MeasureJson(json);
  if (extent.depth > kMaxJsonDepth) {
    return InvalidArgument("is nested more than {} levels deep; flatten it", kMaxJsonDepth);
  }
  if (extent.values > max_values) {
    return InvalidArgument("holds more than {} JSON values; send less", max_values);
  }
  return absl::OkStatus();
}

size_t BytesToReadJson(std::string_view json) {
  constexpr size_t kLexerCopies = 3;  // it keeps all that lies between two strings or numbers
  constexpr size_t kValueBytes = 48;  // in an array with room to grow, and again while it is freed
  constexpr size_t kBlockBytes = 64;
  const JsonExtent extent = MeasureJson(json);
  if (extent.depth > kMaxJsonDepth || extent.values > kMaxJsonValues) return 0;  // never parsed
  return extent.text_bytes * kReadingBytesPerTextByte +
         (json.size() - extent.text_bytes) * kLexerCopies + extent.values * kValueBytes +
         extent.blocks * kBlockBytes;
}

}  // namespace spillway
