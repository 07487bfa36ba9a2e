#include "server/api/responses/output_items.h"

#include "server/api/json_text.h"
#include "server/api/responses/call_item.h"
#include "server/api/responses/custom_tool.h"
#include "server/service/random_ids.h"

namespace spillway {

void EventLog::Add(std::string_view type, std::string_view members) {
  if (!wanted_) return;
  text_ += fmt::format("event: {0}\ndata: {{\"type\":\"{0}\",\"sequence_number\":{1},{2}}}\n\n",
                       type, sequence_number_++, members);
}

void OutputItems::AddReasoning(const std::string& text) {
  if (!IsOpen(Kind::kReasoning)) Open(Kind::kReasoning);
  open_->text += text;
  events_.Add("response.reasoning_text.delta",
              fmt::format(R"({},"delta":{})", Place(), Quote(text)));
}

void OutputItems::AddText(const std::string& text, const std::string& logprobs) {
  if (!IsOpen(Kind::kMessage)) Open(Kind::kMessage);
  open_->text += text;
  AppendJson(open_->logprobs, logprobs);
  events_.Add("response.output_text.delta",
              fmt::format(R"({},"delta":{},"logprobs":[{}])", Place(), Quote(text), logprobs));
}

void OutputItems::AddCall(const ReplyToolCall& piece) {
  if (!IsOpen(Kind::kCall) || open_->call.index != piece.index) Open(Kind::kCall, piece);
  if (piece.arguments.empty()) return;
  open_->text += piece.arguments;
  if (open_->tool.custom || open_->tool.builtin != nullptr) return;
  events_.Add("response.function_call_arguments.delta",
              fmt::format(R"({},"delta":{})", Place(), Quote(piece.arguments)));
}

void OutputItems::Finish(bool cut_short) {
  if (!answered_ && !cut_short) Open(Kind::kMessage);
  Close(cut_short ? "incomplete" : "completed");
}

std::string OutputItems::Json() const {
  std::string items = closed_;
  if (open_ && CanShowItem()) AppendJson(items, ItemJson("incomplete", /*with_part=*/true));
  return '[' + items + ']';
}

void OutputItems::Open(Kind kind, const ReplyToolCall& call) {
  Close("completed");
  const char* prefix = kind == Kind::kCall ? "fc_" : kind == Kind::kMessage ? "msg_" : "rs_";
  open_ = Item{.kind = kind, .id = prefix + NewReplyId(), .call = call};
  answered_ = answered_ || kind != Kind::kReasoning;
  if (kind == Kind::kCall) {
    const ClientTool* tool = catalog_.Find(call.name);
    SPILLWAY_CHECK(tool != nullptr);
    open_->tool = *tool;
    if (tool->custom) open_->id = "ctc_" + NewReplyId();
    if (tool->builtin == nullptr) Announce();
    return;
  }
  Announce();
  events_.Add("response.content_part.added", fmt::format(R"({},"part":{})", Place(), PartJson()));
}

void OutputItems::Announce() {
  events_.Add("response.output_item.added",
              fmt::format(R"("output_index":{},"item":{})", closed_count_,
                          ItemJson("in_progress", /*with_part=*/false)));
}

bool OutputItems::CanShowItem() const {
  return open_->tool.builtin == nullptr ||
         CallItemMembers(open_->tool, open_->call.id, open_->text).has_value();
}

void OutputItems::CloseCall() {
  if (open_->tool.builtin != nullptr) {
    Announce();
  } else if (open_->tool.custom) {
    // Which argument is the input is known only once all are there.
    const std::string input = Quote(CustomInputOfArguments(open_->text));
    events_.Add("response.custom_tool_call_input.delta",
                fmt::format(R"({},"delta":{})", Place(), input));
    events_.Add("response.custom_tool_call_input.done",
                fmt::format(R"({},"input":{})", Place(), input));
  } else {
    events_.Add("response.function_call_arguments.done",
                fmt::format(R"({},"name":{},"arguments":{})", Place(), Quote(open_->tool.name),
                            Quote(open_->text)));
  }
}

void OutputItems::CloseText() {
  const std::string text = Quote(open_->text);
  if (IsOpen(Kind::kReasoning)) {
    events_.Add("response.reasoning_text.done", fmt::format(R"({},"text":{})", Place(), text));
  } else {
    events_.Add("response.output_text.done",
                fmt::format(R"({},"text":{},"logprobs":[{}])", Place(), text, open_->logprobs));
  }
  events_.Add("response.content_part.done", fmt::format(R"({},"part":{})", Place(), PartJson()));
}

void OutputItems::Close(const char* status) {
  if (open_ && !CanShowItem()) open_.reset();
  if (!open_) return;
  if (IsOpen(Kind::kCall)) {
    CloseCall();
  } else {
    CloseText();
  }
  const std::string item = ItemJson(status, /*with_part=*/true);
  events_.Add("response.output_item.done",
              fmt::format(R"("output_index":{},"item":{})", closed_count_++, item));
  AppendJson(closed_, item);
  open_.reset();
}

std::string OutputItems::Place() const {
  return fmt::format(R"("item_id":"{}","output_index":{}{})", open_->id, closed_count_,
                     IsOpen(Kind::kCall) ? "" : R"(,"content_index":0)");
}

std::string OutputItems::PartJson() const {
  if (IsOpen(Kind::kReasoning)) {
    return fmt::format(R"({{"type":"reasoning_text","text":{}}})", Quote(open_->text));
  }
  return fmt::format(R"({{"type":"output_text","text":{},"annotations":[],"logprobs":[{}]}})",
                     Quote(open_->text), open_->logprobs);
}

std::string OutputItems::ItemJson(const char* status, bool with_part) const {
  const std::string head = fmt::format(R"("id":"{}","status":"{}")", open_->id, status);
  if (IsOpen(Kind::kCall)) {
    return fmt::format("{{{},{}}}", head,
                       *CallItemMembers(open_->tool, open_->call.id, open_->text));
  }
  return fmt::format(R"({{{},{},"content":[{}]}})", head,
                     IsOpen(Kind::kReasoning) ? R"("type":"reasoning","summary":[])"
                                              : R"("type":"message","role":"assistant")",
                     with_part ? PartJson() : "");
}

}  // namespace spillway
