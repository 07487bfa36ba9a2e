#include "server/api/read_settings.h"

#include <algorithm>
#include <charconv>
#include <iterator>
#include <nlohmann/json.hpp>
#include <utility>

#include "kernels/api/sample_op.h"
#include "server/api/unsupported_fields.h"

namespace spillway {
namespace {

std::map<int64_t, double> ReadLogitBias(const Fields& fields) {
  std::map<int64_t, double> biases;
  if (!fields.Object("logit_bias")) return biases;
  for (const auto& [key, bias] :
       fields.Value("logit_bias").get_ref<const OrderedJson::object_t&>()) {
    int64_t id = 0;
    const char* end = key.data() + key.size();
    const std::from_chars_result parsed = std::from_chars(key.data(), end, id);
    if (parsed.ec != std::errc() || parsed.ptr != end || !bias.is_number()) {
      fields.Reject("logit_bias", "must map token ids to numbers");
      break;
    }
    biases[id] = bias.get<double>();
  }
  return biases;
}

// Returns a setting's usual name, unless the request has only the other one.
const char* NameInUse(const Fields& fields, const char* usual, const char* other) {
  return !fields.Has(usual) && fields.Has(other) ? other : usual;
}

// Clients send both signed and unsigned seeds, and all 64 bits count.
std::optional<int64_t> ReadSeed(const Fields& fields) {
  const char* key = NameInUse(fields, "seed", "sampling_seed");
  const OrderedJson* seed = fields.Find(key);
  if (seed == nullptr || !seed->is_number_unsigned()) return fields.Integer(key);
  return static_cast<int64_t>(seed->get<uint64_t>());
}

std::vector<std::string> ReadStopStrings(const Fields& fields) {
  std::vector<std::string> strings = fields.Strings("stop_sequences");
  std::ranges::move(fields.StringOrStrings("stop"), std::back_inserter(strings));
  return strings;
}

// llama.cpp and Ollama can confine the penalties to the last tokens. Their -1 means all.
void RefusePenaltyWindow(const Fields& fields, const SamplingOptions& sampling) {
  const bool penalizes = sampling.repetition_penalty.value_or(1) != 1 ||
                         sampling.presence_penalty.value_or(0) != 0 ||
                         sampling.frequency_penalty.value_or(0) != 0;
  if (penalizes && fields.Integer("repeat_last_n").value_or(-1) != -1) {
    fields.Reject("repeat_last_n", "is not supported, as penalties cover all tokens; leave it out");
  }
}

SamplingOptions ReadSampling(const Fields& fields) {
  SamplingOptions sampling{.temperature = fields.Number("temperature"),
                           .top_p = fields.Number("top_p"),
                           .top_k = fields.Integer("top_k"),
                           .min_p = fields.Number("min_p"),
                           .repetition_penalty = fields.Number(
                               NameInUse(fields, "repetition_penalty", "repeat_penalty")),
                           .presence_penalty = fields.Number("presence_penalty"),
                           .frequency_penalty = fields.Number("frequency_penalty"),
                           .seed = ReadSeed(fields),
                           .logit_bias = ReadLogitBias(fields),
                           .states_logit_bias = fields.Has("logit_bias")};
  // TGI's clients send do_sample: false by default. As in TGI, a temperature overrides it.
  if (!fields.Bool("do_sample").value_or(true) && !sampling.temperature) sampling.temperature = 0;
  RefusePenaltyWindow(fields, sampling);
  return sampling;
}

StoppingOptions ReadStopping(const Fields& fields, std::optional<int64_t> fallback_max_tokens) {
  StoppingOptions stopping{
      .max_tokens = fields.Integer("max_tokens"),
      .fallback_max_tokens = fallback_max_tokens,
      .min_tokens = fields.Integer(NameInUse(fields, "min_tokens", "min_new_tokens")),
      .stop = ReadStopStrings(fields),
      .stop_token_ids = fields.Tokens("stop_token_ids"),
      .ignore_eos = fields.Bool("ignore_eos").value_or(false),
      .states_stop = fields.Has("stop") || fields.Has("stop_sequences"),
      .states_stop_token_ids = fields.Has("stop_token_ids")};
  // The last one counts, since a client library may fill in max_tokens by itself.
  for (const char* key : {"max_new_tokens", "max_completion_tokens", "max_output_tokens"}) {
    const std::optional<int64_t> limit = fields.Integer(key);
    if (limit && *limit < 0) fields.Reject(key, "must be at least 0");
    if (limit) stopping.max_tokens = limit;
  }
  for (const char* key : {"num_predict", "n_predict"}) {
    const std::optional<int64_t> limit = fields.Integer(key);
    if (limit && *limit < 0) stopping.lifts_default_limit = true;
    if (limit && *limit >= 0) stopping.max_tokens = limit;
  }
  return stopping;
}

std::optional<int64_t> ReadReasoningBudget(const Fields& fields) {
  for (const char* key : kReasoningBudgetNames) {
    if (fields.Has(key)) return fields.Integer(key);
  }
  // OpenRouter and Anthropic nest it, under names that other clients use for a switch.
  for (const auto& [holder, key] :
       {std::pair("reasoning", "max_tokens"), std::pair("thinking", "budget_tokens")}) {
    if (!fields.IsObject(holder)) continue;
    if (const std::optional<int64_t> budget = fields.Section(holder).Integer(key)) return budget;
  }
  return std::nullopt;
}

}  // namespace

GenerationRequest ReadSettings(const Fields& fields, std::optional<int64_t> fallback_max_tokens) {
  const char* keeps_stop = NameInUse(fields, "include_stop_str_in_output", "no_stop_trim");
  return {.model = fields.String("model").value_or(""),
          .suffix = ReadSuffix(fields),
          .n = fields.Integer(NameInUse(fields, "n", "n_cmpl")).value_or(1),
          .sampling = ReadSampling(fields),
          .stopping = ReadStopping(fields, fallback_max_tokens),
          .output = {.skip_special_tokens = fields.Bool("skip_special_tokens").value_or(true),
                     .include_stop_str_in_output = fields.Bool(keeps_stop).value_or(false)},
          .format = ReadAnswerFormat(fields),
          .reasoning_budget = ReadReasoningBudget(fields),
          .cache_salt = fields.String("cache_salt").value_or(""),
          .stream = fields.Bool("stream").value_or(false)};
}

std::string ReadSuffix(const Fields& fields) {
  return fields.AsksFor("suffix") ? fields.RequiredString("suffix") : "";
}

int64_t ReadTopLogprobs(const Fields& fields) {
  const int64_t top = fields.Integer("top_logprobs").value_or(0);
  if (top < 0 || top > kMaxTopLogprobs) {
    fields.Reject("top_logprobs", fmt::format("must be from 0 to {}", kMaxTopLogprobs));
  }
  return top;
}

}  // namespace spillway
