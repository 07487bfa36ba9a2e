#include "server/cli/flag_values.h"

#include <charconv>
#include <cmath>
#include <optional>

#include "absl/strings/ascii.h"

namespace spillway {
namespace {

std::optional<double> BytesOfUnit(std::string unit) {
  absl::StripLeadingAsciiWhitespace(&unit);
  absl::AsciiStrToLower(&unit);
  if (unit.empty() || unit == "b") return 1;
  const size_t prefix = std::string_view("kmgt").find(unit.front());
  if (prefix == std::string_view::npos) return std::nullopt;
  const std::string rest = unit.substr(1);
  if (rest == "b") return std::pow(1000, prefix + 1);
  if (rest.empty() || rest == "i" || rest == "ib") return std::pow(1024, prefix + 1);
  return std::nullopt;
}

}  // namespace

absl::StatusOr<DeviceChoice> ParseDeviceChoice(std::string_view text) {
  using Kind = DeviceChoice::Kind;
  if (text == "auto") return DeviceChoice{Kind::kAuto};
  if (text == "cpu") return DeviceChoice{Kind::kCpu};
  if (text == "cuda") return DeviceChoice{Kind::kCuda};
  constexpr std::string_view kPrefix = "cuda:";
  if (text.starts_with(kPrefix)) {
    int index = -1;
    const auto [end, error] = std::from_chars(text.begin() + kPrefix.size(), text.end(), index);
    if (error == std::errc() && end == text.end() && index >= 0) {
      return DeviceChoice{Kind::kCuda, index};
    }
  }
  return InvalidArgument("'{}' is not a device; use auto, cpu, cuda or cuda:N", text);
}

absl::StatusOr<size_t> ParseByteSize(std::string_view text) {
  constexpr double kLargest = 0x1p60;
  double count = 0;
  const auto [end, error] =
      std::from_chars(text.begin(), text.end(), count, std::chars_format::fixed);
  const double bytes = count * BytesOfUnit(std::string(end, text.end())).value_or(0);
  if (error == std::errc() && bytes >= 1 && bytes <= kLargest) {
    return static_cast<size_t>(std::ceil(bytes));
  }
  return InvalidArgument("'{}' is not a size; write one like 512MiB or 8GiB", text);
}

absl::StatusOr<size_t> ParseByteSizeOrZero(std::string_view text) {
  if (text.starts_with('0') && BytesOfUnit(std::string(text.substr(1)))) return 0;
  return ParseByteSize(text);
}

absl::StatusOr<int> ParseTokenCount(std::string_view text, int least, int most) {
  double count = 0;
  const auto [end, error] =
      std::from_chars(text.begin(), text.end(), count, std::chars_format::fixed);
  const std::string unit = absl::AsciiStrToLower(std::string(end, text.end()));
  if (unit.empty() || unit == "k" || unit == "m") {
    count *= *BytesOfUnit(unit);
    if (error == std::errc() && count >= least && count <= most && count == std::floor(count)) {
      return static_cast<int>(count);
    }
  }
  return InvalidArgument("'{}' is not valid; give a whole number from {} to {}, like 4096 or 32k",
                         text, least, most);
}

std::string VariableOfFlag(std::string_view flag) {
  std::string name = "SPILLWAY_";
  for (const char letter : flag) name += letter == '-' ? '_' : absl::ascii_toupper(letter);
  return name;
}

}  // namespace spillway
