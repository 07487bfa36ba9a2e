#include "server/cli/bench/workloads.h"

#include <algorithm>
#include <chrono>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/sizes.h"
#include "server/cli/bench/completion_stream.h"
#include "server/cli/bench/stream_timing.h"

namespace spillway {
namespace {

constexpr const char* kCompletionsPath = "/v1/completions";
// Assumed if the server does not state its vocabulary size, since every model has this many tokens.
constexpr int kSmallestVocabulary = 256;
// The first stream must outlast the other streams' prefill, even if the server reads only this many
// prompt tokens for each token that it generates, as when it splits its time evenly.
constexpr int kSlowestPrefillStep = 4;

double SecondsSince(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// Returns how many tokens the first stream may generate before every stream has been timed for
// `tokens`.
int64_t TokensNeeded(int streams, int prompt_tokens, int tokens) {
  return 2 * int64_t{tokens} + int64_t{streams - 1} * CeilDiv(prompt_tokens, kSlowestPrefillStep);
}

// Streams are dropped once they have been measured, so they ask for far more than is needed.
int MaxTokens(int64_t needed, int room) {
  return static_cast<int>(std::min<int64_t>(needed + 16'384, room));
}

absl::Status CheckWhole(const CompletionStream& stream, int max_tokens) {
  if (stream.done() && stream.tokens() == max_tokens) return absl::OkStatus();
  return absl::UnavailableError(
      fmt::format("a reply broke off after {} of {} tokens; see the server's log", stream.tokens(),
                  max_tokens));
}

}  // namespace

absl::StatusOr<Workloads> Workloads::Connect(BenchClient client) {
  SPILLWAY_ASSIGN_OR_RETURN(const std::string body, client.Get("/v1/models"));
  Workloads workloads(std::move(client));
  try {
    const nlohmann::json model = nlohmann::json::parse(body).at("data").at(0);
    workloads.model_ = model.at("id").get<std::string>();
    workloads.context_ = model.value("max_model_len", std::numeric_limits<int>::max());
    workloads.vocab_size_ = std::max(1, model.value("vocab_size", kSmallestVocabulary));
  } catch (const nlohmann::json::exception&) {
    return InvalidArgument("the server's /v1/models lists no model; correct --url");
  }
  return workloads;
}

absl::StatusOr<double> Workloads::Decode(int streams, int prompt_tokens, int tokens) {
  const int64_t needed = TokensNeeded(streams, prompt_tokens, tokens);
  const int max_tokens = MaxTokens(needed, context_ - prompt_tokens);
  const std::vector<std::string> requests = RandomRequests(streams, prompt_tokens, max_tokens);

  std::vector<CompletionStream> replies(streams);
  DecodeWindow window(streams, tokens, needed);
  absl::Status status;
  const auto start = std::chrono::steady_clock::now();
  const auto receive = [&](int index, std::string_view bytes) {
    CompletionStream& reply = replies[index];
    status = reply.Feed(bytes);
    if (status.ok() && reply.done()) status = CheckWhole(reply, max_tokens);
    window.Record(index, reply.tokens(), SecondsSince(start));
    return status.ok() && !reply.done() && !window.finished();
  };
  SPILLWAY_RETURN_IF_ERROR(client_.PostAll(kCompletionsPath, requests, receive));
  SPILLWAY_RETURN_IF_ERROR(status);
  return window.TokensPerSecond();
}

absl::StatusOr<double> Workloads::Prefill(int prompt_tokens) {
  SPILLWAY_ASSIGN_OR_RETURN(const FirstToken first, TimeFirstToken(RandomTokens(prompt_tokens)));
  return prompt_tokens / first.seconds;
}

absl::StatusOr<PrefixResult> Workloads::Prefix(int prefix_tokens, int suffix_tokens) {
  const std::vector<int> prefix = RandomTokens(prefix_tokens);
  PrefixResult result;
  SPILLWAY_ASSIGN_OR_RETURN(result.cold, TimeFirstToken(RandomTokens(suffix_tokens, prefix)));
  SPILLWAY_ASSIGN_OR_RETURN(result.cached, TimeFirstToken(RandomTokens(suffix_tokens, prefix)));
  return result;
}

absl::StatusOr<FirstToken> Workloads::TimeFirstToken(const std::vector<int>& prompt) {
  const std::vector<std::string> requests = {Request(prompt, 1)};
  CompletionStream reply;
  std::optional<double> first_token;
  absl::Status status;
  const auto start = std::chrono::steady_clock::now();
  const auto receive = [&](int /*index*/, std::string_view bytes) {
    status = reply.Feed(bytes);
    if (!first_token && reply.tokens() > 0) first_token = SecondsSince(start);
    return status.ok();
  };
  SPILLWAY_RETURN_IF_ERROR(client_.PostAll(kCompletionsPath, requests, receive));
  SPILLWAY_RETURN_IF_ERROR(status);
  SPILLWAY_RETURN_IF_ERROR(CheckWhole(reply, 1));
  return FirstToken{*first_token, reply.cached_tokens()};
}

absl::StatusOr<MixedResult> Workloads::Mixed(int streams, int prompt_tokens,
                                             int long_prompt_tokens) {
  constexpr int kTokensBeforeArrival = 8;
  const int64_t needed = TokensNeeded(streams, prompt_tokens, kTokensBeforeArrival);
  const int max_tokens = MaxTokens(needed, context_ - prompt_tokens);
  const std::vector<std::string> requests = RandomRequests(streams, prompt_tokens, max_tokens);

  std::vector<CompletionStream> replies(streams + 1);
  DecodeWindow lead_in(streams, kTokensBeforeArrival, needed);
  TokenGapMeter watch(streams);
  absl::Status status;
  const auto start = std::chrono::steady_clock::now();
  const auto is_due = [&] {
    if (lead_in.finished()) watch.RecordArrival(SecondsSince(start));
    return lead_in.finished();
  };
  const auto receive = [&](int index, std::string_view bytes) {
    const double now = SecondsSince(start);
    CompletionStream& reply = replies[index];
    status = reply.Feed(bytes);
    if (index == streams) {
      if (reply.tokens() > 0) watch.RecordAnswer(now);
      return status.ok();
    }
    if (status.ok() && reply.done()) status = CheckWhole(reply, max_tokens);
    lead_in.Record(index, reply.tokens(), now);
    if (status.ok() && lead_in.finished()) status = lead_in.TokensPerSecond().status();
    watch.Record(index, reply.tokens(), now);
    return status.ok() && !reply.done() && !watch.finished();
  };
  const BenchClient::DelayedRequest long_prompt{Request(RandomTokens(long_prompt_tokens), 1),
                                                is_due};
  SPILLWAY_RETURN_IF_ERROR(client_.PostAll(kCompletionsPath, requests, receive, &long_prompt));
  SPILLWAY_RETURN_IF_ERROR(status);
  if (!watch.finished()) {
    return absl::FailedPreconditionError(
        "a stream ended before the long prompt was answered; lower --prefill-tokens, or raise the "
        "server's --max-batch, --memory-budget or --max-context");
  }
  return MixedResult{long_prompt_tokens / watch.prompt_seconds(), watch.largest_gap()};
}

std::vector<int> Workloads::RandomTokens(int count, std::vector<int> after) {
  std::uniform_int_distribution<int> any_token(0, vocab_size_ - 1);
  for (int i = 0; i < count; ++i) after.push_back(any_token(random_));
  return after;
}

std::vector<std::string> Workloads::RandomRequests(int count, int prompt_tokens, int max_tokens) {
  std::vector<std::string> requests(count);
  for (std::string& request : requests) request = Request(RandomTokens(prompt_tokens), max_tokens);
  return requests;
}

// Every sampling setting is given, so that the model's own defaults cannot change the work.
std::string Workloads::Request(const std::vector<int>& prompt, int max_tokens) const {
  nlohmann::json request = nlohmann::json::parse(R"({
    "temperature": 1, "top_p": 1, "top_k": 0, "min_p": 0, "repetition_penalty": 1,
    "ignore_eos": true, "stream": true,
    "stream_options": {"include_usage": true, "continuous_usage_stats": true}
  })");
  request["model"] = model_;
  request["prompt"] = prompt;
  request["max_tokens"] = max_tokens;
  return request.dump();
}

}  // namespace spillway
