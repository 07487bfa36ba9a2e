#include "server/api/responses/output_items.h"

#include "base/status.h"
#include "engine/text/json_strings.h"
#include "server/api/json_text.h"
#include "server/api/responses/custom_tool.h"
#include "server/service/random_ids.h"

namespace spillway {
namespace {

// Writes the members of a call's item, other than its id and status, in the form of the tool's
// type. Returns nothing if that form needs complete arguments and these are not.
std::optional<std::string> CallItemMembers(const ClientTool& tool, const std::string& call_id,
                                           const std::string& arguments) {
  if (const BuiltinTool* builtin = tool.builtin) {
    const bool is_json = IsJson(arguments);
    if (!is_json && builtin->strict) return std::nullopt;
    std::string value = is_json ? arguments : Quote(arguments);
    // An event's data must be one line, and line breaks in JSON are only white space.
    std::erase_if(value, [](char byte) { return byte == '\n' || byte == '\r'; });
    return fmt::format(R"("type":"{}_call","call_id":{},"{}":{}{})", builtin->type, Quote(call_id),
                       builtin->member, value,
                       tool.name == "tool_search" ? R"(,"execution":"client")" : "");
  }
  std::string members = fmt::format(R"("call_id":{},"name":{})", Quote(call_id), Quote(tool.name));
  if (!tool.name_space.empty()) members += R"(,"namespace":)" + Quote(tool.name_space);
  if (tool.custom) {
    return fmt::format(R"("type":"custom_tool_call",{},"input":{})", members,
                       Quote(CustomInputOfArguments(arguments)));
  }
  return fmt::format(R"("type":"function_call",{},"arguments":{})", members, Quote(arguments));
}

}  // namespace

void EventWriter::Add(std::string_view type, std::string_view members) {
  if (!enabled_) return;
  text_ += fmt::format("event: {0}\ndata: {{\"type\":\"{0}\",\"sequence_number\":{1},{2}}}\n\n",
                       type, sequence_number_++, members);
}

void OutputItems::AddReasoning(const std::string& text) {
  if (!IsOpen(Kind::kReasoning)) Open(Kind::kReasoning);
  open_->text += text;
  events_.Add("response.reasoning_text.delta",
              fmt::format(R"({},"delta":{})", PositionMembers(), Quote(text)));
}

void OutputItems::AddText(const std::string& text, const std::string& logprobs) {
  if (!IsOpen(Kind::kMessage)) Open(Kind::kMessage);
  open_->text += text;
  AppendJson(open_->logprobs, logprobs);
  events_.Add("response.output_text.delta", fmt::format(R"({},"delta":{},"logprobs":[{}])",
                                                        PositionMembers(), Quote(text), logprobs));
}

void OutputItems::AddCall(const ReplyToolCall& piece) {
  if (!IsOpen(Kind::kCall) || open_->call.index != piece.index) Open(Kind::kCall, piece);
  if (piece.arguments.empty()) return;
  open_->text += piece.arguments;
  if (open_->tool.custom || open_->tool.builtin != nullptr) return;
  events_.Add("response.function_call_arguments.delta",
              fmt::format(R"({},"delta":{})", PositionMembers(), Quote(piece.arguments)));
}

void OutputItems::Finish(bool truncated) {
  if (!answered_ && !truncated) Open(Kind::kMessage);
  Close(truncated ? "incomplete" : "completed");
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
    if (tool->builtin == nullptr) EmitItemAdded();
    return;
  }
  EmitItemAdded();
  events_.Add("response.content_part.added",
              fmt::format(R"({},"part":{})", PositionMembers(), PartJson()));
}

void OutputItems::EmitItemAdded() {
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
    EmitItemAdded();
  } else if (open_->tool.custom) {
    // The input can be picked out only once the arguments are complete.
    const std::string input = Quote(CustomInputOfArguments(open_->text));
    events_.Add("response.custom_tool_call_input.delta",
                fmt::format(R"({},"delta":{})", PositionMembers(), input));
    events_.Add("response.custom_tool_call_input.done",
                fmt::format(R"({},"input":{})", PositionMembers(), input));
  } else {
    events_.Add("response.function_call_arguments.done",
                fmt::format(R"({},"name":{},"arguments":{})", PositionMembers(),
                            Quote(open_->tool.name), Quote(open_->text)));
  }
}

void OutputItems::CloseText() {
  const std::string text = Quote(open_->text);
  if (IsOpen(Kind::kReasoning)) {
    events_.Add("response.reasoning_text.done",
                fmt::format(R"({},"text":{})", PositionMembers(), text));
  } else {
    events_.Add("response.output_text.done", fmt::format(R"({},"text":{},"logprobs":[{}])",
                                                         PositionMembers(), text, open_->logprobs));
  }
  events_.Add("response.content_part.done",
              fmt::format(R"({},"part":{})", PositionMembers(), PartJson()));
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

std::string OutputItems::PositionMembers() const {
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
