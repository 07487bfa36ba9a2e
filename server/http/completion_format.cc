#include "server/http/completion_format.h"

#include <ctime>

#include "server/http/exchange.h"
#include "server/http/json_text.h"
#include "server/http/logprobs_format.h"

namespace spillway {
namespace {

const char* ObjectType(const CompletionStyle& style) {
  if (!style.chat) return "text_completion";
  return style.stream ? "chat.completion.chunk" : "chat.completion";
}

const char* FinishText(std::optional<FinishReason> reason) {
  if (!reason) return "null";
  return *reason == FinishReason::kStop ? R"("stop")" : R"("length")";
}

std::string Event(const std::string& data) { return "data: " + data + "\n\n"; }

}  // namespace

CompletionFormat::CompletionFormat(const ServedModel& model, CompletionStyle style)
    : tokenizer_(model.tokenizer.get()),
      style_(style),
      head_(fmt::format(R"("id":"{}-{}","object":"{}","created":{},"model":{})",
                        style.chat ? "chatcmpl" : "cmpl", NewReplyId(), ObjectType(style),
                        std::time(nullptr), Quote(model.name))) {}

std::string CompletionFormat::Whole(const Update& update) const {
  const auto write = [this](const ReplyChoice& choice) { return ChoiceObject(choice); };
  return Envelope(JoinJson(update.choices, write), &update.usage);
}

std::string CompletionFormat::Events(const Update& update) {
  std::string events;
  for (const ReplyChoice& piece : update.choices) {
    streamed_tokens_ += piece.generated_tokens;
    if (piece.text.empty() && !piece.finish && !style_.logprobs && !style_.continuous_usage) {
      continue;
    }
    const Usage so_far{update.usage.prompt_tokens, streamed_tokens_};
    events += Event(Envelope(ChoiceObject(piece), style_.continuous_usage ? &so_far : nullptr));
    role_sent_.set(piece.index);
  }
  if (!update.end) return events;
  if (!update.end->ok()) {
    events += Event(ErrorResponse(*update.end).body);
  } else if (style_.include_usage) {
    events += Event(Envelope("", &update.usage));
  }
  return events + Event("[DONE]");
}

std::string CompletionFormat::ChoiceObject(const ReplyChoice& choice) const {
  const std::string content =
      style_.chat ? fmt::format(R"("{}":{{{}"content":{}}})", style_.stream ? "delta" : "message",
                                role_sent_[choice.index] ? "" : R"("role":"assistant",)",
                                Quote(choice.text))
                  : R"("text":)" + Quote(choice.text);
  const auto write_logprobs = style_.chat ? ChatLogprobs : CompletionLogprobs;
  return fmt::format(
      R"({{"index":{},{},"logprobs":{},"finish_reason":{}}})", choice.index, content,
      style_.logprobs ? write_logprobs(choice.tokens, *tokenizer_, style_.tokens_as_ids) : "null",
      FinishText(choice.finish));
}

std::string CompletionFormat::Envelope(const std::string& choices, const Usage* usage) const {
  std::string tail = style_.include_usage ? R"(,"usage":null)" : "";
  if (usage != nullptr) {
    tail =
        fmt::format(R"(,"usage":{{"prompt_tokens":{},"completion_tokens":{},"total_tokens":{}}})",
                    usage->prompt_tokens, usage->completion_tokens,
                    usage->prompt_tokens + usage->completion_tokens);
  }
  return fmt::format(R"({{{},"choices":[{}]{}}})", head_, choices, tail);
}

}  // namespace spillway
