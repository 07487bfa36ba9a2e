#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "server/api/fields.h"
#include "server/api/read_settings.h"
#include "server/api/unsupported_fields.h"
#include "server/grpc/grpc_limits.h"
#include "server/grpc/kserve/request.h"
#include "server/service/admission/json_bounds.h"
#include "server/service/errors.h"
#include "server/service/request_limits.h"

namespace spillway {
namespace {

constexpr int kVllmMaxTokens = 16;
constexpr std::array kRefusedSettings = {
    "use_beam_search", "prompt_logprobs", "bad_words", "allowed_token_ids",
    "truncate_prompt_tokens", "structural_tag", "whitespace_pattern", "disable_any_whitespace",
    "disable_additional_properties", "guided_grammar", "stop_words", "suffix",
    // The HTTP API takes these, but here each setting has vLLM's name alone.
    "response_format", "json_schema", "guided_json", "guided_regex", "guided_choice", "n_predict",
    "num_predict", "max_new_tokens", "min_new_tokens", "repeat_penalty", "stop_sequences"};

struct SettingType {
  const char* wanted;
  bool (*accepts)(const OrderedJson&);
};

bool IsWholeSetting(const OrderedJson& value) {
  return value.is_number_integer() ||
         (Fields::AsInteger(value) && std::abs(value.get<double>()) < 1e18);
}

constexpr SettingType kInteger = {"a whole number", IsWholeSetting};
constexpr SettingType kNumber = {"a number", [](const OrderedJson& v) { return v.is_number(); }};
constexpr SettingType kObject = {"an object", [](const OrderedJson& v) { return v.is_object(); }};
constexpr SettingType kArray = {"an array", [](const OrderedJson& v) { return v.is_array(); }};
constexpr SettingType kFlag = {
    "true or false", [](const OrderedJson& v) { return v.is_boolean() || v.is_number(); }};

// The settings that are passed to the shared reader. Those without a type are passed unconverted.
constexpr auto kSharedSettings = std::to_array<std::pair<const char*, const SettingType*>>({
    {"n", &kInteger},
    {"temperature", &kNumber},
    {"top_p", &kNumber},
    {"top_k", &kInteger},
    {"min_p", &kNumber},
    {"repetition_penalty", &kNumber},
    {"presence_penalty", &kNumber},
    {"frequency_penalty", &kNumber},
    {"seed", &kInteger},
    {"logit_bias", &kObject},
    {"max_tokens", &kInteger},
    {"min_tokens", &kInteger},
    {"stop", nullptr},
    {"stop_token_ids", &kArray},
    {"ignore_eos", &kFlag},
    {"skip_special_tokens", &kFlag},
    {"include_stop_str_in_output", &kFlag},
    {"cache_salt", nullptr},
});

// The error's message continues a sentence that starts with the setting's name.
absl::Status CheckSettingSize(std::string_view text) {
  if (text.size() <= kMaxKserveSettingsBytes) return CheckJsonBounds(text, kMaxTemplateJsonValues);
  return InvalidArgument("is larger than {} MiB; send less", kMaxKserveSettingsBytes >> 20);
}

// Returns a setting as a value of `type`, or null if it is unset or faulty. A string is read as the
// JSON that it holds, and a flag may be a number or Python's True or False.
OrderedJson Coerce(const Fields& settings, const char* key, const SettingType& type) {
  OrderedJson value = settings.Value(key);
  if (value.is_string()) {
    const auto text = value.get<std::string>();
    if (const absl::Status size = CheckSettingSize(text); !size.ok()) {
      settings.Reject(key, MessageOf(size));
      return {};
    }
    value = text == "True" || text == "False" ? OrderedJson(text == "True") : ParseOrDiscard(text);
  }
  if (!value.is_null() && !type.accepts(value)) {
    settings.Reject(key, fmt::format("must be {}", type.wanted));
    return {};
  }
  if (&type == &kFlag && value.is_number()) return value.get<double>() != 0;
  return value;
}

void RefuseUnsupportedSettings(const Fields& settings) {
  const auto refuse = [&](const char* key) {
    const std::string text = settings.IsString(key) ? settings.RequiredString(key) : "";
    if (text != "false" && text != "False") settings.Refuse({key});
  };
  std::ranges::for_each(kRefusedSettings, refuse);
  std::ranges::for_each(kForeignSettings, refuse);
  for (const ForeignNumber& number : kForeignNumbers) {
    const OrderedJson value = Coerce(settings, number.name, kNumber);
    if (value.is_number() && !number.IsOff(value.get<double>())) refuse(number.name);
  }
  for (const char* key : kReasoningBudgetNames) {
    if (Fields::AsInteger(Coerce(settings, key, kInteger)) >= 0) refuse(key);
  }
}

// This differs from HTTP's structured_outputs: an empty pattern or list counts as a format, and a
// single choice may be a string.
AnswerFormat ReadStructuredOutputs(const Fields& settings, std::optional<Fields::Fault>& fault) {
  using Kind = AnswerFormat::Kind;
  // Older versions of vLLM call it guided_decoding.
  const char* key = settings.Has("structured_outputs") ? "structured_outputs" : "guided_decoding";
  const OrderedJson object = Coerce(settings, key, kObject);
  const Fields rules(object, &fault);
  RefuseUnsupportedSettings(rules);
  AnswerFormat format{.param = key};
  const auto choose = [&](Kind kind) {
    if (format.kind != Kind::kText) settings.Reject(key, "has several formats; send one");
    format.kind = kind;
  };
  if (Coerce(rules, "json_object", kFlag) == true) choose(Kind::kJsonObject);
  if (const OrderedJson* schema = rules.Find("json")) {
    choose(Kind::kJsonSchema);
    format.source = schema->is_string() ? schema->get<std::string>() : schema->dump();
  }
  if (rules.Has("regex")) {
    choose(Kind::kRegex);
    format.source = rules.RequiredString("regex");
  }
  if (rules.Has("choice")) {
    choose(Kind::kChoice);
    format.choices = rules.StringOrStrings("choice");
  }
  return format;
}

absl::StatusOr<GenerationRequest> ReadSettingsObject(const OrderedJson& object) {
  std::optional<Fields::Fault> fault;
  const Fields settings(object, &fault);
  RefuseUnsupportedSettings(settings);
  OrderedJson::object_t members;
  for (const auto& [key, type] : kSharedSettings) {
    OrderedJson value = type != nullptr ? Coerce(settings, key, *type) : settings.Value(key);
    // Some JSON writers give an empty list as an empty object.
    if (key == std::string_view("stop") && value.is_object() && value.empty()) {
      value = OrderedJson::array();
    }
    members.emplace(key, std::move(value));
  }
  const OrderedJson shared = std::move(members);
  GenerationRequest request = ReadSettings(Fields(shared, &fault), kVllmMaxTokens);
  // To vLLM, an explicit null means no limit.
  request.stopping.lifts_default_limit = settings.IsNull("max_tokens");
  request.output.logprobs = Fields::AsInteger(Coerce(settings, "logprobs", kInteger));
  request.format = ReadStructuredOutputs(settings, fault);
  if (Fields::AsInteger(Coerce(settings, "best_of", kInteger)) > std::max<int64_t>(request.n, 1)) {
    settings.Refuse({"best_of"});
  }
  SPILLWAY_RETURN_IF_ERROR(Fields::ToStatus(fault));
  return request;
}

OrderedJson ParameterAsJson(const inference::InferParameter& parameter) {
  if (parameter.has_bool_param()) return parameter.bool_param();
  if (parameter.has_int64_param()) return parameter.int64_param();
  if (parameter.has_uint64_param()) return parameter.uint64_param();
  if (parameter.has_double_param()) return parameter.double_param();
  if (parameter.has_string_param()) return parameter.string_param();
  return {};
}

}  // namespace

absl::StatusOr<GenerationRequest> ReadKserveSettings(std::string_view json) {
  if (const absl::Status size = CheckSettingSize(json); !size.ok()) {
    return BadField("sampling_parameters", "{}", MessageOf(size));
  }
  const OrderedJson object = ParseOrDiscard(json);
  if (!object.is_object()) return BadField("sampling_parameters", "must be a JSON object");
  return ReadSettingsObject(object);
}

absl::StatusOr<GenerationRequest> ReadKserveSettings(const KserveParameters& parameters) {
  if (parameters.size() > kMaxTemplateJsonValues) {
    return BadField("parameters", "has more than {} entries; send fewer", kMaxTemplateJsonValues);
  }
  OrderedJson::object_t members;
  for (const auto& entry : parameters) members.emplace(entry.first, ParameterAsJson(entry.second));
  return ReadSettingsObject(std::move(members));
}

}  // namespace spillway
