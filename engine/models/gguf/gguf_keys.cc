#include "engine/models/gguf/gguf_keys.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/message_text.h"

namespace spillway {

const GgufValue* GgufKeys::Take(std::string_view key) {
  const auto entry = header_.keys.find(FullName(key));
  if (entry == header_.keys.end()) return nullptr;
  taken_.insert(entry->first);
  return &entry->second;
}

std::optional<double> GgufKeys::Number(std::string_view key) {
  const GgufValue* value = Take(key);
  if (value == nullptr) return std::nullopt;
  if (const auto* flag = std::get_if<bool>(value)) return *flag ? 1 : 0;
  if (const auto* integer = std::get_if<int64_t>(value)) return static_cast<double>(*integer);
  if (const auto* real = std::get_if<double>(value); real != nullptr && std::isfinite(*real)) {
    return *real;
  }
  const auto* list = std::get_if<std::vector<int64_t>>(value);
  if (list == nullptr || list->empty()) {
    RejectAsCorrupt(key, "is not a number");
  } else if (std::ranges::count(*list, list->front()) != std::ssize(*list)) {
    RejectAsUnsupported(key, "differs between layers");
  } else {
    return static_cast<double>(list->front());
  }
  return std::nullopt;
}

std::optional<int> GgufKeys::Count(std::string_view key) {
  const std::optional<double> number = Number(key);
  if (!number) return std::nullopt;
  if (*number >= 0 && *number <= std::numeric_limits<int>::max() &&
      *number == std::floor(*number)) {
    return static_cast<int>(*number);
  }
  RejectAsCorrupt(key, fmt::format("is {}, which no model has", *number));
  return std::nullopt;
}

int GgufKeys::RequiredCount(std::string_view key) {
  const std::optional<int> count = Count(key);
  if (count.value_or(0) > 0) return *count;
  RejectAsCorrupt(key, count ? "is 0" : "is missing");
  return 1;
}

std::optional<std::string> GgufKeys::String(std::string_view key) {
  const GgufValue* value = Take(key);
  if (value == nullptr) return std::nullopt;
  if (const auto* text = std::get_if<std::string>(value)) return *text;
  RejectAsCorrupt(key, "is not a string");
  return std::nullopt;
}

const std::vector<int64_t>* GgufKeys::List(std::string_view key) {
  const auto* list = header_.Find<std::vector<int64_t>>(FullName(key));
  if (list != nullptr) Take(key);
  return list;
}

void GgufKeys::ExpectNeutral(std::string_view key, std::initializer_list<double> neutral) {
  const std::optional<double> value = Number(key);
  if (value && std::ranges::find(neutral, *value) == neutral.end()) {
    RejectAsUnsupported(key, fmt::format("is {:g}", *value));
  }
}

void GgufKeys::Ignore(std::string_view start) {
  const std::string full = FullName(start);
  for (auto entry = header_.keys.lower_bound(full);
       entry != header_.keys.end() && entry->first.starts_with(full); ++entry) {
    taken_.insert(entry->first);
  }
}

void GgufKeys::RejectAsCorrupt(std::string_view key, std::string_view problem) {
  fault_.Update(InvalidArgument("{} {}; download the model again", FullName(key), problem));
}

void GgufKeys::RejectAsUnsupported(std::string_view key, std::string_view problem) {
  fault_.Update(
      InvalidArgument("{} {}, which is not supported; use another model", FullName(key), problem));
}

absl::Status GgufKeys::status() const {
  SPILLWAY_RETURN_IF_ERROR(fault_);
  for (const auto& [key, value] : header_.keys) {
    // Weights under prism.hadamard.* were rotated, and need their inputs rotated to match.
    if ((key.starts_with(prefix_) && !taken_.contains(key)) || key.starts_with("prism.")) {
      return InvalidArgument(
          "{} may change what the model computes, and is not supported; use a model without it",
          Excerpt(key));
    }
  }
  return absl::OkStatus();
}

}  // namespace spillway
