#include "server/service/prompt/prompts.h"

#include <utility>

#include "engine/text/grammar/work_budget.h"
#include "server/service/errors.h"
#include "server/service/request_limits.h"
#include "server/service/settings.h"

namespace spillway {
namespace {

const char* PromptParam(const Prompt& prompt) {
  return std::holds_alternative<Conversation>(prompt) ? "messages" : "prompt";
}

// Clients recognize this error by its opening words.
absl::Status PromptTooLong(const Prompt& prompt, size_t max_context, size_t tokens, bool exact) {
  absl::Status status = InvalidArgument(
      "This model's maximum context length is {} tokens, but the prompt has {}{} tokens; "
      "shorten it",
      max_context, exact ? "" : "at least ", tokens);
  status = WithPromptOverflow(std::move(status), {tokens, max_context});
  return WithErrorCode(WithParam(std::move(status), PromptParam(prompt)),
                       "context_length_exceeded");
}

// Refuses a text that is plainly too long, without the cost of tokenizing it.
absl::Status CheckTextLength(const Prompt& prompt, size_t bytes, const ServedModel& model) {
  const size_t fewest_tokens = bytes / model.longest_token_bytes;
  if (std::cmp_less_equal(fewest_tokens, model.max_context)) return absl::OkStatus();
  return PromptTooLong(prompt, model.max_context, fewest_tokens, /*exact=*/false);
}

absl::Status CheckSuffix(const Prompt& prompt, const ServedModel& model) {
  if (std::holds_alternative<Conversation>(prompt)) {
    return BadField("suffix", "is not supported in chats; use /v1/completions");
  }
  if (model.infill) return absl::OkStatus();
  return BadField("suffix",
                  "needs a model with fill-in-the-middle tokens, which this one lacks; leave it "
                  "out, or serve a code model");
}

absl::StatusOr<TokenIds> EncodeInfill(const Prompt& prefix, const std::string& suffix,
                                      std::optional<bool> add_special_tokens,
                                      const InfillEncoder& encoder) {
  if (const auto* ids = std::get_if<TokenIds>(&prefix)) {
    return encoder.EncodePrompt(*ids, suffix, add_special_tokens.value_or(true));
  }
  SPILLWAY_ASSIGN_OR_RETURN(const TokenIds ids,
                            encoder.EncodePrefix(std::get<std::string>(prefix)));
  return encoder.EncodePrompt(ids, suffix, add_special_tokens.value_or(true));
}

// With `must_fit`, the work stops soon after the context is full.
absl::StatusOr<TokenIds> EncodePrompt(const Prompt& prompt, const std::string& suffix,
                                      std::optional<bool> add_special_tokens,
                                      const ServedModel& model, bool must_fit) {
  if (const auto* ids = std::get_if<TokenIds>(&prompt); ids != nullptr && suffix.empty()) {
    return *ids;
  }
  // Counting goes on a little past the context, so that a client can trim its history by the exact
  // excess.
  constexpr size_t kCountedExcess = 8192;
  const size_t max_ids = must_fit ? model.max_context + kCountedExcess : SIZE_MAX;
  absl::StatusOr<TokenIds> ids;
  if (!suffix.empty()) {
    SPILLWAY_RETURN_IF_ERROR(CheckSuffix(prompt, model));
    if (must_fit) SPILLWAY_RETURN_IF_ERROR(CheckTextLength(prompt, suffix.size(), model));
    const InfillEncoder encoder(*model.tokenizer, *model.infill, max_ids);
    ids = Interruptible([&] { return EncodeInfill(prompt, suffix, add_special_tokens, encoder); });
  } else if (const auto* conversation = std::get_if<Conversation>(&prompt)) {
    SPILLWAY_ASSIGN_OR_RETURN(const TracedText text, RenderConversation(*conversation, model));
    if (must_fit) SPILLWAY_RETURN_IF_ERROR(CheckTextLength(prompt, text.size(), model));
    ids = Interruptible([&] {
      return model.tokenizer->EncodeChat(text, model.template_traits.framing_tokens,
                                         add_special_tokens, max_ids);
    });
  } else {
    ids = Interruptible([&] {
      return model.tokenizer->Encode(std::get<std::string>(prompt),
                                     add_special_tokens.value_or(true), max_ids);
    });
  }
  if (absl::IsOutOfRange(ids.status())) {
    return PromptTooLong(prompt, model.max_context, max_ids, /*exact=*/false);
  }
  if (!ids.ok()) return WithParam(ids.status(), PromptParam(prompt));
  return ids;
}

// A single choice is bounded by the context, so it is always accepted.
absl::Status CheckEchoSize(const GenerationRequest& request, const std::vector<TokenIds>& prompts) {
  if (!request.output.echo || std::ssize(prompts) * request.n == 1) return absl::OkStatus();
  int64_t tokens = 0;
  for (const TokenIds& ids : prompts) tokens += std::ssize(ids) * request.n;
  const int64_t most = kMaxEchoedEntries / (1 + request.output.logprobs.value_or(0));
  if (tokens <= most) return absl::OkStatus();
  return BadField("echo", "would repeat {} tokens, and the limit is {}; ask for fewer choices",
                  tokens, most);
}

}  // namespace

absl::StatusOr<TokenIds> TokenizePrompt(const TokenizeRequest& request, const ServedModel& model) {
  return EncodePrompt(request.prompt, request.suffix, request.add_special_tokens, model,
                      /*must_fit=*/false);
}

absl::StatusOr<std::vector<TokenIds>> EncodePrompts(const GenerationRequest& request,
                                                    const ServedModel& model) {
  if (request.prompts.empty()) return BadField("prompt", "is missing; send text or token ids");
  if (std::ssize(request.prompts) * request.n > kMaxChoices) {
    return BadField("prompt", "has {} entries with {} choices each; ask for at most {} in all",
                    request.prompts.size(), request.n, kMaxChoices);
  }
  if (request.output.echo && !request.suffix.empty()) {
    return BadField("echo", "cannot go with suffix; leave one of them out");
  }
  // Every prompt gets a copy, so a small body could otherwise cost as much as a huge one.
  constexpr size_t kMaxRepeatedSuffixBytes = size_t{1} << 20;
  const size_t copies = request.prompts.size();
  if (copies > 1 && copies * request.suffix.size() > kMaxRepeatedSuffixBytes) {
    return BadField("suffix", "comes to over {} MiB for {} prompts; send fewer prompts at once",
                    kMaxRepeatedSuffixBytes >> 20, copies);
  }
  for (const Prompt& prompt : request.prompts) {
    const auto* text = std::get_if<std::string>(&prompt);
    if (text != nullptr) SPILLWAY_RETURN_IF_ERROR(CheckTextLength(prompt, text->size(), model));
  }
  std::vector<TokenIds> encoded;
  for (const Prompt& prompt : request.prompts) {
    SPILLWAY_ASSIGN_OR_RETURN(
        TokenIds ids,
        EncodePrompt(prompt, request.suffix, request.add_special_tokens, model, /*must_fit=*/true));
    if (ids.empty()) return BadField(PromptParam(prompt), "is empty; send at least one token");
    if (std::ssize(ids) > model.max_context) {
      return PromptTooLong(prompt, model.max_context, ids.size(), /*exact=*/true);
    }
    SPILLWAY_RETURN_IF_ERROR(CheckTokenIds(ids, model.vocab_size, PromptParam(prompt)));
    encoded.push_back(std::move(ids));
  }
  SPILLWAY_RETURN_IF_ERROR(CheckEchoSize(request, encoded));
  return encoded;
}

}  // namespace spillway
