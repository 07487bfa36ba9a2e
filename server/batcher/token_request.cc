#include "server/batcher/token_request.h"

#include <algorithm>
#include <cmath>

#include "server/batcher/outbox.h"

namespace spillway {
namespace {

// Each test is written so that a NaN fails it.
absl::Status CheckSamplingSettings(const SamplingSettings& settings, int vocab_size) {
  if (!(settings.temperature >= 0) || std::isinf(settings.temperature)) {
    return InvalidArgument("temperature must be finite and at least 0");
  }
  if (settings.top_k < 0) return InvalidArgument("top_k must be at least 0");
  if (!(settings.top_p >= 0) || settings.top_p > 1) {
    return InvalidArgument("top_p must be from 0 to 1");
  }
  if (!(settings.min_p >= 0) || settings.min_p > 1) {
    return InvalidArgument("min_p must be from 0 to 1");
  }
  if (!(settings.repetition_penalty > 0) || std::isinf(settings.repetition_penalty)) {
    return InvalidArgument("repetition_penalty must be finite and above 0");
  }
  if (!std::isfinite(settings.presence_penalty) || !std::isfinite(settings.frequency_penalty)) {
    return InvalidArgument("presence_penalty and frequency_penalty must be finite");
  }
  for (const auto& [token, bias] : settings.logit_bias) {
    if (token < 0 || token >= vocab_size) {
      return InvalidArgument("logit_bias names token {}; use ids from 0 to {}", token,
                             vocab_size - 1);
    }
    if (!(bias < std::numeric_limits<float>::infinity())) {
      return InvalidArgument("the logit_bias of token {} must be finite or minus infinity", token);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckTokenRequest(const TokenRequest& request, const EngineLimits& limits) {
  if (request.max_tokens < 0 || request.min_tokens < 0) {
    return InvalidArgument("max_tokens and min_tokens must be at least 0");
  }
  if (request.top_logprobs > kMaxTopLogprobs) {
    return InvalidArgument("top_logprobs must be at most {}", kMaxTopLogprobs);
  }
  if (request.prompt.empty()) return InvalidArgument("the prompt is empty; send a token or more");
  const size_t first_output = request.max_tokens > 0 ? 1 : 0;
  if (request.prompt.size() + first_output > static_cast<size_t>(limits.max_context)) {
    return InvalidArgument(
        "This model's maximum context length is {} tokens, output included, and the prompt has {}; "
        "shorten it",
        limits.max_context, request.prompt.size());
  }
  for (const int32_t token : request.prompt) {
    if (token < 0 || token >= limits.vocab_size) {
      return InvalidArgument("the prompt holds token {}; use ids from 0 to {}", token,
                             limits.vocab_size - 1);
    }
  }
  return CheckSamplingSettings(request.sampling, limits.vocab_size);
}

size_t HostBytesOf(const TokenRequest& request, const EngineLimits& limits) {
  constexpr size_t kSequenceBytes = 2048;
  constexpr size_t kAdjustmentBytes = 128;  // its entry, and the nodes that find it
  const size_t tokens = request.prompt.size();
  size_t adjustments = request.sampling.logit_bias.size() + request.stop_tokens.size();
  if (request.sampling.repetition_penalty != 1) {
    std::vector<bool> seen(limits.vocab_size);
    for (const int32_t token : request.prompt) seen.at(token) = true;
    adjustments += std::count(seen.begin(), seen.end(), true);
  }
  const size_t unread =
      (request.score_prompt ? tokens : 0) + std::min(request.max_tokens, Outbox::kDefaultCapacity);
  const size_t output_bytes =
      sizeof(OutputToken) + sizeof(TokenLogprob) * std::max(request.top_logprobs, 0);
  return kSequenceBytes + request.prefix_scope.size() + adjustments * kAdjustmentBytes +
         tokens * sizeof(int32_t) + unread * output_bytes;
}

}  // namespace spillway
