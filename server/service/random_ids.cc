#include "server/service/random_ids.h"

#include <fmt/core.h>

#include <functional>
#include <random>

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

uint64_t RandomBits() {
  thread_local std::mt19937_64 generator = [] {
    std::random_device device;
    std::seed_seq seeds{device(), device(), device(), device()};
    return std::mt19937_64(seeds);
  }();
  return generator();
}

std::string NewReplyId() { return fmt::format("{:016x}{:016x}", RandomBits(), RandomBits()); }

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
