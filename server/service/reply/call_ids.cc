#include "server/service/reply/call_ids.h"

#include <cstdint>
#include <functional>

#include "server/service/random_bits.h"

namespace spillway {
namespace {

constexpr std::string_view kIdDigits =
    "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
constexpr size_t kShortIdLength = 9;

bool NeedsShortIds(ToolStyle style) {
  return style == ToolStyle::kMistralArray || style == ToolStyle::kMistralNamed;
}

std::string ShortId(uint64_t bits) {
  std::string id;
  for (; id.size() < kShortIdLength; bits /= kIdDigits.size()) {
    id += kIdDigits[bits % kIdDigits.size()];
  }
  return id;
}

}  // namespace

std::string NewCallId(ToolStyle style) {
  const std::string id = ShortId(RandomBits());
  return NeedsShortIds(style) ? id : "call_" + id + ShortId(RandomBits());
}

std::string CallIdForTemplate(const std::string& id, ToolStyle style) {
  const bool is_short =
      id.size() == kShortIdLength && id.find_first_not_of(kIdDigits) == std::string::npos;
  return is_short || !NeedsShortIds(style) ? id : ShortId(std::hash<std::string>()(id));
}

}  // namespace spillway
