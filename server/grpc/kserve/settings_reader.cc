#include "server/grpc/kserve/settings_reader.h"

#include <cmath>
#include <limits>
#include <utility>

#include "engine/text/json_surrogates.h"
#include "server/grpc/grpc_limits.h"
#include "server/service/admission/json_bounds.h"
#include "server/service/errors.h"
#include "server/service/request_limits.h"

namespace spillway {

absl::StatusOr<SettingsJson> ParseSettingsJson(std::string_view text, const char* name) {
  if (text.size() > kMaxKserveSettingsBytes) {
    return BadField(name, "is larger than {} MiB; send less", kMaxKserveSettingsBytes >> 20);
  }
  if (const absl::Status bounds = CheckJsonBounds(text, kMaxTemplateJsonValues); !bounds.ok()) {
    return BadField(name, "{}", MessageOf(bounds));
  }
  std::string mended;
  return SettingsJson::parse(ReplaceLoneSurrogates(text, mended), nullptr,
                             /*allow_exceptions=*/false);
}

bool IsWholeNumber(const SettingsJson& value) {
  if (!value.is_number()) return false;
  const double number = value.get<double>();
  return value.is_number_integer() || (number == std::trunc(number) && std::abs(number) < 1e18);
}

SettingsReader::SettingsReader(SettingsJson object, absl::Status& status)
    : object_(std::move(object)), status_(status) {}

bool SettingsReader::AsksForSomething(const char* key) const {
  const SettingsJson value = Value(key);
  if (value.is_boolean()) return value.get<bool>();
  if (!value.is_string()) return !value.empty();
  const auto& text = value.get_ref<const std::string&>();
  return !text.empty() && text != "false" && text != "False";
}

SettingsJson SettingsReader::Value(const char* key) const {
  return object_.value(key, SettingsJson());
}

std::optional<double> SettingsReader::Number(const char* key) const {
  const auto test = [](const SettingsJson& value) { return value.is_number(); };
  const SettingsJson value = Typed(key, test, "must be a number");
  return value.is_null() ? std::nullopt : std::optional(value.get<double>());
}

std::optional<int64_t> SettingsReader::Integer(const char* key, bool wraps) const {
  const SettingsJson value = Typed(key, IsWholeNumber, "must be a whole number");
  if (value.is_null()) return std::nullopt;
  const bool huge = value.is_number_unsigned() && value.get<int64_t>() < 0;
  return huge && !wraps ? std::numeric_limits<int64_t>::max() : value.get<int64_t>();
}

bool SettingsReader::Flag(const char* key, bool otherwise) const {
  const auto test = [](const SettingsJson& one) { return one.is_boolean() || one.is_number(); };
  const SettingsJson value = Typed(key, test, "must be true or false");
  if (value.is_null()) return otherwise;
  return value.is_boolean() ? value.get<bool>() : value != 0;
}

SettingsJson SettingsReader::Object(const char* key) const {
  return Typed(key, [](const SettingsJson& one) { return one.is_object(); }, "must be an object");
}

SettingsJson SettingsReader::Array(const char* key) const {
  return Typed(key, [](const SettingsJson& one) { return one.is_array(); }, "must be an array");
}

std::vector<std::string> SettingsReader::Texts(const char* key) const {
  const SettingsJson value = Value(key);
  std::vector<std::string> texts;
  for (const SettingsJson& item : value) {
    if (value.is_object() || !item.is_string()) {
      Fail(key, "must be a string or an array of strings");
      break;
    }
    texts.push_back(item.get<std::string>());
  }
  return texts;
}

SettingsReader SettingsReader::Within(const char* key) const {
  SettingsJson inner = Object(key);
  return {inner.is_null() ? SettingsJson::object() : std::move(inner), status_};
}

void SettingsReader::Fail(const char* key, const char* problem) const {
  status_.Update(BadField(key, "{}", problem));
}

SettingsJson SettingsReader::Typed(const char* key, TypeTest test, const char* problem) const {
  SettingsJson value = Value(key);
  if (value == "True" || value == "False") value = value == "True";  // as Python writes them
  if (value.is_string()) {
    absl::StatusOr<SettingsJson> inner = ParseSettingsJson(value.get<std::string>(), key);
    status_.Update(inner.status());
    value = std::move(inner).value_or(nullptr);
  }
  if (value.is_null() || test(value)) return value;
  Fail(key, problem);
  return {};
}

}  // namespace spillway
