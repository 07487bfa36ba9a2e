#include "server/grpc/kserve/kserve_settings.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "server/api/foreign_settings.h"
#include "server/grpc/kserve/settings_reader.h"
#include "server/service/errors.h"
#include "server/service/request_limits.h"

namespace spillway {
namespace {

constexpr int kVllmMaxTokens = 16;
constexpr const char* kUnsupportedSetting = "is not supported by this server; leave it out";
constexpr std::array kRefusedSettings = {
    "use_beam_search", "prompt_logprobs", "bad_words", "allowed_token_ids",
    "truncate_prompt_tokens", "structural_tag", "whitespace_pattern", "disable_any_whitespace",
    "disable_additional_properties", "guided_grammar", "stop_words",
    // The HTTP API takes these, but here each setting has vLLM's name alone.
    "response_format", "json_schema", "guided_json", "guided_regex", "guided_choice", "n_predict",
    "num_predict", "max_new_tokens", "min_new_tokens", "repeat_penalty", "stop_sequences"};

void RefuseUnsupportedSettings(const SettingsReader& settings) {
  const auto refuse = [&](const char* key) {
    if (settings.AsksForSomething(key)) settings.Fail(key, kUnsupportedSetting);
  };
  std::ranges::for_each(kRefusedSettings, refuse);
  std::ranges::for_each(kForeignSettings, refuse);
  for (const ForeignNumber& number : kForeignNumbers) {
    const std::optional<double> value = settings.Number(number.name);
    if (value && !number.IsOff(*value)) refuse(number.name);
  }
}

std::map<int64_t, double> ReadBiasSetting(const SettingsReader& settings) {
  std::map<int64_t, double> biases;
  const SettingsJson object = settings.Object("logit_bias");
  for (const auto& [key, bias] : object.items()) {
    int64_t id = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
    if (error != std::errc() || end != key.data() + key.size() || !bias.is_number()) {
      settings.Fail("logit_bias", "must map token ids to numbers");
      break;
    }
    biases[id] = bias.get<double>();
  }
  return biases;
}

StoppingOptions ReadStoppingSettings(const SettingsReader& settings) {
  StoppingOptions stopping{.max_tokens = settings.Integer("max_tokens"),
                           .min_tokens = settings.Integer("min_tokens"),
                           .stop = settings.Texts("stop"),
                           .ignore_eos = settings.Flag("ignore_eos", false)};
  // To vLLM, an outright null means no limit.
  if (!settings.Has("max_tokens")) stopping.fallback_max_tokens = kVllmMaxTokens;
  for (const SettingsJson& id : settings.Array("stop_token_ids")) {
    if (!IsWholeNumber(id) || std::abs(id.get<double>()) > std::numeric_limits<int32_t>::max()) {
      settings.Fail("stop_token_ids", "must be an array of token ids");
      break;
    }
    stopping.stop_token_ids.push_back(id.get<int32_t>());
  }
  return stopping;
}

AnswerFormat ReadFormatSetting(const SettingsReader& settings) {
  using Kind = AnswerFormat::Kind;
  // vLLM has renamed it.
  const char* key =
      settings.Value("structured_outputs").is_null() ? "guided_decoding" : "structured_outputs";
  const SettingsReader rules = settings.Within(key);
  RefuseUnsupportedSettings(rules);
  AnswerFormat format{.param = key};
  const auto choose = [&](Kind kind) {
    if (format.kind != Kind::kText) settings.Fail(key, "has several formats; send one");
    format.kind = kind;
  };
  if (rules.Flag("json_object", false)) choose(Kind::kJsonObject);
  if (const SettingsJson schema = rules.Value("json"); !schema.is_null()) {
    choose(Kind::kJsonSchema);
    format.source = schema.is_string() ? schema.get<std::string>() : schema.dump();
  }
  if (const SettingsJson regex = rules.Value("regex"); !regex.is_null()) {
    choose(Kind::kRegex);
    if (!regex.is_string()) rules.Fail("regex", "must be a string");
    if (regex.is_string()) format.source = regex.get<std::string>();
  }
  if (!rules.Value("choice").is_null()) {
    choose(Kind::kChoice);
    format.choices = rules.Texts("choice");
  }
  return format;
}

std::string ReadSaltSetting(const SettingsReader& settings) {
  const SettingsJson salt = settings.Value("cache_salt");
  if (salt.is_string()) return salt.get<std::string>();
  if (!salt.is_null()) settings.Fail("cache_salt", "must be a string");
  return "";
}

absl::StatusOr<GenerationRequest> ReadSettingsObject(SettingsJson object) {
  absl::Status status;
  const SettingsReader settings(std::move(object), status);
  RefuseUnsupportedSettings(settings);
  GenerationRequest request{
      .n = settings.Integer("n").value_or(1),
      .sampling = {.temperature = settings.Number("temperature"),
                   .top_p = settings.Number("top_p"),
                   .top_k = settings.Integer("top_k"),
                   .min_p = settings.Number("min_p"),
                   .repetition_penalty = settings.Number("repetition_penalty"),
                   .presence_penalty = settings.Number("presence_penalty"),
                   .frequency_penalty = settings.Number("frequency_penalty"),
                   .seed = settings.Integer("seed", /*wraps=*/true),
                   .logit_bias = ReadBiasSetting(settings)},
      .stopping = ReadStoppingSettings(settings),
      .output = {.logprobs = settings.Integer("logprobs"),
                 .skip_special_tokens = settings.Flag("skip_special_tokens", true),
                 .include_stop_str_in_output = settings.Flag("include_stop_str_in_output", false)},
      .format = ReadFormatSetting(settings),
      .cache_salt = ReadSaltSetting(settings)};
  if (settings.Integer("best_of").value_or(1) > std::max<int64_t>(request.n, 1)) {
    settings.Fail("best_of", kUnsupportedSetting);
  }
  SPILLWAY_RETURN_IF_ERROR(status);
  return request;
}

SettingsJson ParameterAsJson(const inference::InferParameter& parameter) {
  if (parameter.has_bool_param()) return parameter.bool_param();
  if (parameter.has_int64_param()) return parameter.int64_param();
  if (parameter.has_uint64_param()) return parameter.uint64_param();
  if (parameter.has_double_param()) return parameter.double_param();
  if (parameter.has_string_param()) return parameter.string_param();
  return {};
}

}  // namespace

absl::StatusOr<GenerationRequest> ReadKserveSettings(std::string_view json) {
  SPILLWAY_ASSIGN_OR_RETURN(SettingsJson object, ParseSettingsJson(json, "sampling_parameters"));
  if (!object.is_object()) return BadField("sampling_parameters", "must be a JSON object");
  return ReadSettingsObject(std::move(object));
}

absl::StatusOr<GenerationRequest> ReadKserveSettings(const KserveParameters& parameters) {
  if (parameters.size() > kMaxTemplateJsonValues) {
    return BadField("parameters", "has more than {} entries; send fewer", kMaxTemplateJsonValues);
  }
  SettingsJson::object_t members;
  members.reserve(parameters.size());
  // The keys are known to differ, so this skips the search that `emplace` makes for each.
  for (const auto& entry : parameters) {
    members.emplace_back(entry.first, ParameterAsJson(entry.second));
  }
  return ReadSettingsObject(std::move(members));
}

}  // namespace spillway
