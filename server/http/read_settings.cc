#include "server/http/read_settings.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "kernels/api/sample_op.h"

namespace spillway {
namespace {

std::map<int64_t, double> ReadLogitBias(const Fields& fields) {
  std::map<int64_t, double> biases;
  if (!fields.Object("logit_bias")) return biases;
  for (const auto& [key, bias] : fields.Find("logit_bias")->get_ref<const WireJson::object_t&>()) {
    int64_t id = 0;
    const char* end = key.data() + key.size();
    const std::from_chars_result parsed = std::from_chars(key.data(), end, id);
    if (parsed.ec != std::errc() || parsed.ptr != end || !bias.is_number()) {
      fields.Fail("logit_bias", "must map token ids to numbers");
      break;
    }
    biases[id] = bias.get<double>();
  }
  return biases;
}

// Seeds come signed and unsigned, and all 64 bits count.
std::optional<int64_t> ReadSeed(const Fields& fields) {
  const WireJson* seed = fields.Find("seed");
  if (seed == nullptr || !seed->is_number_unsigned()) return fields.Integer("seed");
  return static_cast<int64_t>(seed->get<uint64_t>());
}

std::vector<std::string> ReadStopStrings(const Fields& fields) {
  const WireJson* stop = fields.Find("stop");
  std::vector<std::string> strings;
  if (stop == nullptr) return strings;
  // A lone string iterates as a list of one.
  const auto is_string = [](const WireJson& item) { return item.is_string(); };
  if (stop->is_object() || !std::all_of(stop->begin(), stop->end(), is_string)) {
    fields.Fail("stop", "must be a string or an array of strings");
    return strings;
  }
  for (const WireJson& item : *stop) strings.push_back(item.get<std::string>());
  return strings;
}

}  // namespace

SamplingOptions ReadSampling(const Fields& fields) {
  return {.temperature = fields.Number("temperature"),
          .top_p = fields.Number("top_p"),
          .top_k = fields.Integer("top_k"),
          .min_p = fields.Number("min_p"),
          .repetition_penalty = fields.Number("repetition_penalty"),
          .presence_penalty = fields.Number("presence_penalty"),
          .frequency_penalty = fields.Number("frequency_penalty"),
          .seed = ReadSeed(fields),
          .logit_bias = ReadLogitBias(fields)};
}

StoppingOptions ReadStopping(const Fields& fields, const char* newer_key) {
  StoppingOptions stopping{.max_tokens = fields.Integer("max_tokens"),
                           .min_tokens = fields.Integer("min_tokens"),
                           .stop = ReadStopStrings(fields),
                           .stop_token_ids = fields.Tokens("stop_token_ids"),
                           .ignore_eos = fields.Bool("ignore_eos").value_or(false)};
  if (const auto newer = fields.Integer(newer_key)) {
    if (*newer < 0) fields.Fail(newer_key, "must be at least 0");
    stopping.max_tokens = newer;
  }
  return stopping;
}

int64_t ReadTopLogprobs(const Fields& fields) {
  const int64_t top = fields.Integer("top_logprobs").value_or(0);
  if (top < 0 || top > kMaxTopLogprobs) {
    fields.Fail("top_logprobs", fmt::format("must be from 0 to {}", kMaxTopLogprobs));
  }
  return top;
}

}  // namespace spillway
