#include "server/service/settings.h"

#include <algorithm>
#include <limits>

#include "server/service/errors.h"
#include "server/service/random_ids.h"
#include "server/service/request_limits.h"

namespace spillway {
namespace {

constexpr int64_t kLargestInt = std::numeric_limits<int>::max();
// Dividing logits by less than this could overflow, and would pick the highest anyway.
constexpr float kGreedyTemperature = 1e-5F;

absl::Status CheckRange(std::string_view param, std::optional<double> value, double low,
                        double high) {
  if (!value || (*value >= low && *value <= high)) return absl::OkStatus();
  return BadField(param, "must be from {} to {}, not {}", low, high, *value);
}

absl::Status CheckAtLeast(std::string_view param, std::optional<int64_t> value, int64_t low) {
  if (!value || *value >= low) return absl::OkStatus();
  return BadField(param, "must be at least {}, not {}", low, *value);
}

absl::Status CheckCount(std::string_view param, size_t count, size_t limit) {
  if (count <= limit) return absl::OkStatus();
  return BadField(param, "has {} entries; send at most {}", count, limit);
}

absl::Status CheckTokenId(int64_t id, int vocab_size, std::string_view param) {
  if (id >= 0 && id < vocab_size) return absl::OkStatus();
  return BadField(param, "has the token id {}, which is outside the vocabulary; use 0 to {}", id,
                  vocab_size - 1);
}

absl::Status CheckSampling(const SamplingOptions& sampling) {
  SPILLWAY_RETURN_IF_ERROR(CheckRange("temperature", sampling.temperature, 0, 100));
  SPILLWAY_RETURN_IF_ERROR(CheckRange("top_p", sampling.top_p, 0, 1));
  SPILLWAY_RETURN_IF_ERROR(CheckAtLeast("top_k", sampling.top_k, -1));
  SPILLWAY_RETURN_IF_ERROR(CheckRange("min_p", sampling.min_p, 0, 1));
  SPILLWAY_RETURN_IF_ERROR(
      CheckRange("repetition_penalty", sampling.repetition_penalty, 0.01, 100));
  SPILLWAY_RETURN_IF_ERROR(CheckRange("presence_penalty", sampling.presence_penalty, -2, 2));
  SPILLWAY_RETURN_IF_ERROR(CheckRange("frequency_penalty", sampling.frequency_penalty, -2, 2));
  SPILLWAY_RETURN_IF_ERROR(CheckCount("logit_bias", sampling.logit_bias.size(), kMaxLogitBiases));
  for (const auto& [id, bias] : sampling.logit_bias) {
    SPILLWAY_RETURN_IF_ERROR(CheckRange("logit_bias", bias, -100, 100));
  }
  return absl::OkStatus();
}

absl::Status CheckStopping(const StoppingOptions& stopping, int vocab_size) {
  SPILLWAY_RETURN_IF_ERROR(CheckAtLeast("max_tokens", stopping.max_tokens, 0));
  SPILLWAY_RETURN_IF_ERROR(CheckAtLeast("min_tokens", stopping.min_tokens, 0));
  if (stopping.max_tokens && stopping.min_tokens.value_or(0) > *stopping.max_tokens) {
    return BadField("min_tokens", "must not exceed max_tokens, which is {}", *stopping.max_tokens);
  }
  SPILLWAY_RETURN_IF_ERROR(CheckCount("stop", stopping.stop.size(), kMaxStopStrings));
  for (const std::string& stop : stopping.stop) {
    if (stop.empty() || stop.size() > kMaxStopStringBytes) {
      return BadField("stop", "strings must have 1 to {} bytes, not {}", kMaxStopStringBytes,
                      stop.size());
    }
  }
  SPILLWAY_RETURN_IF_ERROR(
      CheckCount("stop_token_ids", stopping.stop_token_ids.size(), kMaxStopTokens));
  return CheckTokenIds(stopping.stop_token_ids, vocab_size, "stop_token_ids");
}

absl::StatusOr<SamplingSettings> ResolveSampling(const SamplingOptions& asked,
                                                 const ServedModel& model) {
  SPILLWAY_RETURN_IF_ERROR(CheckSampling(asked));
  const GenerationDefaults& defaults = model.defaults;
  const auto pick = [](std::optional<double> value, float otherwise) {
    return static_cast<float>(value.value_or(otherwise));
  };
  const float temperature = defaults.do_sample == false ? 0 : defaults.temperature.value_or(1);
  const int64_t top_k = asked.top_k.value_or(defaults.top_k.value_or(0));
  SamplingSettings settings{
      .temperature = pick(asked.temperature, temperature),
      .top_k = top_k > 0 && top_k < model.vocab_size ? static_cast<int>(top_k) : 0,
      .top_p = pick(asked.top_p, defaults.top_p.value_or(1)),
      .min_p = pick(asked.min_p, defaults.min_p.value_or(0)),
      .repetition_penalty = pick(asked.repetition_penalty, defaults.repetition_penalty.value_or(1)),
      .presence_penalty = pick(asked.presence_penalty, defaults.presence_penalty.value_or(0)),
      .frequency_penalty = pick(asked.frequency_penalty, defaults.frequency_penalty.value_or(0)),
      .seed = asked.seed ? static_cast<uint64_t>(*asked.seed) : RandomBits()};
  if (settings.temperature < kGreedyTemperature || settings.top_p == 0) {
    settings.temperature = 0;
    settings.top_p = 1;
  }
  // The bias is finite, since a grammar may allow no other token.
  for (const int32_t id : defaults.suppress_tokens) settings.logit_bias[id] = -100;
  for (const auto& [id, bias] : asked.logit_bias) {
    SPILLWAY_RETURN_IF_ERROR(CheckTokenId(id, model.vocab_size, "logit_bias"));
    settings.logit_bias[static_cast<int32_t>(id)] = static_cast<float>(bias);
  }
  return settings;
}

int ResolveMaxTokens(const StoppingOptions& stopping, const ServedModel& model) {
  int64_t fallback = stopping.fallback_max_tokens.value_or(kLargestInt);
  if (model.defaults.max_new_tokens) fallback = *model.defaults.max_new_tokens;
  fallback = model.server_defaults.stopping.max_tokens.value_or(fallback);
  if (stopping.lifts_default_limit) fallback = kLargestInt;
  fallback = std::max(fallback, stopping.min_tokens.value_or(0));
  const int64_t cap = model.max_output_tokens.value_or(kLargestInt);
  return static_cast<int>(std::min(stopping.max_tokens.value_or(fallback), cap));
}

TokenIds ResolveStopTokens(const GenerationRequest& request, const ServedModel& model) {
  TokenIds tokens = request.stopping.stop_token_ids;
  if (request.stopping.ignore_eos) return tokens;
  const auto add = [&](int32_t end) {
    if (end < model.vocab_size && std::ranges::count(tokens, end) == 0) tokens.push_back(end);
  };
  std::ranges::for_each(model.defaults.eos_token_ids, add);
  if (!request.suffix.empty() && model.infill) std::ranges::for_each(model.infill->stops, add);
  return tokens;
}

void AddDefaultSampling(const SamplingOptions& defaults, SamplingOptions& sampling) {
  using Options = SamplingOptions;
  for (const auto field :
       {&Options::temperature, &Options::top_p, &Options::min_p, &Options::repetition_penalty,
        &Options::presence_penalty, &Options::frequency_penalty}) {
    if (!(sampling.*field)) sampling.*field = defaults.*field;
  }
  if (!sampling.top_k) sampling.top_k = defaults.top_k;
  if (!sampling.seed) sampling.seed = defaults.seed;
  if (sampling.logit_bias.empty() && !sampling.states_logit_bias) {
    sampling.logit_bias = defaults.logit_bias;
  }
}

void AddDefaultStops(const ServedModel& model, StoppingOptions& stopping) {
  const StoppingOptions& server = model.server_defaults.stopping;
  if (stopping.stop.empty() && !stopping.states_stop) {
    stopping.stop = server.states_stop ? server.stop : model.defaults.stop_strings;
  }
  if (stopping.stop_token_ids.empty() && !stopping.states_stop_token_ids) {
    stopping.stop_token_ids = server.stop_token_ids;
  }
}

}  // namespace

absl::Status CheckTokenIds(std::span<const int32_t> ids, int vocab_size, std::string_view param) {
  for (const int32_t id : ids) SPILLWAY_RETURN_IF_ERROR(CheckTokenId(id, vocab_size, param));
  return absl::OkStatus();
}

void AddDefaults(const ServedModel& model, GenerationRequest& request) {
  const ServerDefaults& server = model.server_defaults;
  AddDefaultSampling(server.sampling, request.sampling);
  if (!request.reasoning_budget) request.reasoning_budget = server.reasoning_budget;
  StoppingOptions& stopping = request.stopping;
  // Stops that the client does not know of must not cut a format that it asked for.
  if (!stopping.ignore_eos && request.format.kind == AnswerFormat::Kind::kText) {
    AddDefaultStops(model, stopping);
  }
  std::optional<int64_t> min_tokens = server.stopping.min_tokens;
  if (!min_tokens) min_tokens = model.defaults.min_new_tokens;
  if (!stopping.min_tokens && min_tokens) {
    stopping.min_tokens = std::clamp<int64_t>(ResolveMaxTokens(stopping, model), 0, *min_tokens);
  }
}

absl::Status CheckServerDefaults(const ServerDefaults& defaults, int vocab_size) {
  SPILLWAY_RETURN_IF_ERROR(CheckSampling(defaults.sampling));
  for (const auto& [id, bias] : defaults.sampling.logit_bias) {
    SPILLWAY_RETURN_IF_ERROR(CheckTokenId(id, vocab_size, "logit_bias"));
  }
  SPILLWAY_RETURN_IF_ERROR(CheckAtLeast("max_tokens", defaults.stopping.max_tokens, 1));
  return CheckStopping(defaults.stopping, vocab_size);
}

absl::StatusOr<TokenRequest> ResolveSettings(const GenerationRequest& request,
                                             const ServedModel& model) {
  const std::optional<int64_t> logprobs = request.output.logprobs;
  SPILLWAY_RETURN_IF_ERROR(CheckRange("n", static_cast<double>(request.n), 1, kMaxChoices));
  SPILLWAY_RETURN_IF_ERROR(CheckRange("logprobs", logprobs, 0, kMaxTopLogprobs));
  SPILLWAY_RETURN_IF_ERROR(CheckStopping(request.stopping, model.vocab_size));
  if (request.cache_salt.size() > kMaxCacheSaltBytes) {
    return BadField("cache_salt", "is longer than {} bytes; shorten it", kMaxCacheSaltBytes);
  }

  TokenRequest settings;
  SPILLWAY_ASSIGN_OR_RETURN(settings.sampling, ResolveSampling(request.sampling, model));
  settings.max_tokens = ResolveMaxTokens(request.stopping, model);
  settings.min_tokens = static_cast<int>(
      std::min<int64_t>(request.stopping.min_tokens.value_or(0), settings.max_tokens));
  settings.stop_tokens = ResolveStopTokens(request, model);
  settings.top_logprobs = static_cast<int>(logprobs.value_or(-1));
  settings.score_prompt = request.output.echo && logprobs.has_value();
  return settings;
}

}  // namespace spillway
