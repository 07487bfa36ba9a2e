#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/message_text.h"
#include "server/cli/perplexity/perplexity_command.h"

namespace spillway {
namespace {

struct Measured {
  double value = 0;
  double error = 0;  // the standard error
};

Measured MeanOverTokens(const std::vector<float>& values) {
  const auto count = static_cast<double>(values.size());
  double mean = 0;
  for (const float value : values) mean += value / count;
  double squares = 0;
  for (const float value : values) squares += (value - mean) * (value - mean);
  return {mean, std::sqrt(squares / std::max(count - 1, 1.0) / count)};
}

Measured PerplexityOf(const std::vector<float>& losses) {
  const Measured loss = MeanOverTokens(losses);
  return {std::exp(loss.value), std::exp(loss.value) * loss.error};
}

struct Comparison {
  explicit Comparison(const TokenScores& scores)
      : reference(PerplexityOf(scores.reference_losses)),
        divergence(MeanOverTokens(scores.divergences)),
        same_top(static_cast<double>(scores.same_top_tokens) /
                 static_cast<double>(scores.losses.size())) {
    // The losses are compared token by token, since most of the text's variation is common to both.
    std::vector<float> values(scores.losses.size());
    std::ranges::transform(scores.losses, scores.reference_losses, values.begin(), std::minus());
    ratio = PerplexityOf(values);
    values = scores.divergences;
    std::ranges::sort(values);
    divergence_p99 = values[CeilDiv(values.size() * 99, 100) - 1];
    divergence_max = values.back();
  }

  Measured reference;
  Measured ratio;
  Measured divergence;
  double divergence_p99 = 0;
  double divergence_max = 0;
  double same_top;
};

}  // namespace

std::string ScoresAsText(const PerplexityRun& run, const TokenScores& scores) {
  const Measured perplexity = PerplexityOf(scores.losses);
  std::string text = fmt::format(
      "Model          {}: {}\n"
      "Text           {} scored, in {} of up to {} tokens\n"
      "Perplexity     {:.4f} ± {:.4f}\n",
      run.models.front().name, run.models.front().description,
      CountOf(scores.losses.size(), "token"), CountOf(run.windows, "window"), run.window_tokens,
      perplexity.value, perplexity.error);
  if (run.models.size() == 1) return text;
  const Comparison found(scores);
  return text + fmt::format(
                    "Reference      {}: {}\n"
                    "Its perplexity {:.4f} ± {:.4f}\n"
                    "Change         {:+.2f}% ± {:.2f}%\n"
                    "KL divergence  {:.6f} ± {:.6f}; 99th percentile {:.6f}, largest {:.6f}\n"
                    "Same top token {:.2f}%\n",
                    run.models.back().name, run.models.back().description, found.reference.value,
                    found.reference.error, 100 * (found.ratio.value - 1), 100 * found.ratio.error,
                    found.divergence.value, found.divergence.error, found.divergence_p99,
                    found.divergence_max, 100 * found.same_top);
}

std::string ScoresAsJson(const PerplexityRun& run, const TokenScores& scores) {
  nlohmann::ordered_json json = {{"model", run.models.front().name},
                                 {"tokens", scores.losses.size()},
                                 {"windows", run.windows},
                                 {"window_tokens", run.window_tokens}};
  const auto add = [&](const std::string& key, const Measured& measured) {
    json[key] = measured.value;
    json[key + "_error"] = measured.error;
  };
  add("perplexity", PerplexityOf(scores.losses));
  if (run.models.size() > 1) {
    const Comparison found(scores);
    json["reference"] = run.models.back().name;
    add("reference_perplexity", found.reference);
    add("perplexity_ratio", found.ratio);
    add("kl_divergence", found.divergence);
    json["kl_divergence_p99"] = found.divergence_p99;
    json["kl_divergence_max"] = found.divergence_max;
    json["top_token_agreement"] = found.same_top;
  }
  return json.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

}  // namespace spillway
