#include "server/service/prompt/reasoning_efforts.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <ranges>

namespace spillway {
namespace {

constexpr std::array<std::string_view, 7> kEffortLevels = {"none", "minimal", "low", "medium",
                                                           "high", "xhigh",   "max"};

ptrdiff_t RankOfEffort(std::string_view effort) {
  return std::ranges::find(kEffortLevels, effort) - kEffortLevels.begin();
}

bool QuotesWord(std::string_view source, std::string_view word) {
  return source.find(fmt::format("'{}'", word)) != std::string_view::npos ||
         source.find(fmt::format("\"{}\"", word)) != std::string_view::npos;
}

}  // namespace

std::vector<std::string_view> FindKnownEfforts(
    std::string_view source,
    const std::function<absl::StatusOr<std::string>(std::string_view effort)>& render) {
  // Some templates refuse a level that they do not know, and others silently take their default.
  const absl::StatusOr<std::string> fallback = render("unheard-of");
  bool knows_fallback = !fallback.ok();
  std::vector<std::string_view> known;
  for (const std::string_view level : kEffortLevels) {
    const absl::StatusOr<std::string> text = render(level);
    const bool is_fallback = text == fallback;
    if (!text.ok() || (is_fallback && !QuotesWord(source, level))) continue;
    known.push_back(level);
    knows_fallback = knows_fallback || is_fallback;
  }
  // A default that has no name may be nearer than any level that has one.
  if (!knows_fallback) known.clear();
  return known;
}

std::string_view NearestEffort(std::string_view effort, std::span<const std::string_view> known) {
  const ptrdiff_t wanted = RankOfEffort(effort);
  if (known.empty() || wanted == std::ssize(kEffortLevels)) return effort;
  return std::ranges::min(known | std::views::reverse, {}, [&](std::string_view level) {
    return std::abs(RankOfEffort(level) - wanted);
  });
}

}  // namespace spillway
