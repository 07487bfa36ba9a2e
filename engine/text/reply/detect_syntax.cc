#include <array>
#include <initializer_list>
#include <nlohmann/json.hpp>

#include "engine/text/chat_template.h"
#include "engine/text/reply/reply_syntax.h"

namespace spillway {
namespace {

constexpr std::string_view kProbeTools = R"([{"type": "function", "function": {
    "name": "probe", "description": "Probes.", "parameters": {"type": "object",
    "properties": {"key": {"type": "string", "description": "A key."}}, "required": ["key"]}}}])";

constexpr std::array kReasoningSyntaxes = {
    ReasoningSyntax{.open = "<think>", .close = "</think>", .gap = "\n\n"},
    ReasoningSyntax{.open = "[THINK]", .close = "[/THINK]"},
};

// A question, a message with `calls` calls, and their results.
absl::StatusOr<std::string> RenderProbe(const ChatTemplate& chat_template, int calls) {
  using Ordered = nlohmann::ordered_json;
  Ordered messages = Ordered::parse(R"([{"role": "user", "content": "Hello."},
      {"role": "assistant", "content": "", "tool_calls": []}])");
  for (int i = 0; i < calls; ++i) {
    messages[1]["tool_calls"].push_back(Ordered::parse(fmt::format(
        R"({{"id": "00000000{}", "type": "function",
             "function": {{"name": "probe", "arguments": {{"key": "value"}}}}}})",
        i)));
    messages.push_back(Ordered::parse(
        fmt::format(R"({{"role": "tool", "content": "Done.", "tool_call_id": "00000000{}"}})", i)));
  }
  const Ordered tools = Ordered::parse(kProbeTools);
  return chat_template.Render({.messages = &messages, .tools = &tools});
}

std::string_view SeparatorOfParts(const ChatTemplate& chat_template) {
  const auto messages = nlohmann::ordered_json::parse(R"([{"role": "user", "content": [
      {"type": "text", "text": "FirstPart"}, {"type": "text", "text": "SecondPart"}]}])");
  const std::string text = chat_template.Render({.messages = &messages}).value_or("");
  for (const std::string_view separator : {"", " ", "\n\n"}) {
    if (text.find(fmt::format("FirstPart{}SecondPart", separator)) != std::string::npos) {
      return separator;
    }
  }
  return "\n";
}

ToolSyntax SyntaxOfRendering(std::string text) {
  const bool spaced_array = text.find("[TOOL_CALLS] [") != std::string::npos;
  std::erase_if(text, [](char byte) { return byte == ' ' || byte == '\n'; });
  const auto has = [&](std::string_view part) { return text.find(part) != std::string::npos; };
  if (has("<tool_call><function=probe>")) return SyntaxOfStyle(ToolStyle::kQwenXml);
  // Some templates only describe the form, and leave past calls to the message's content.
  if (has(R"(<tool_call>{"name":)") && has("Probes.")) return SyntaxOfStyle(ToolStyle::kHermes);
  if (has("[TOOL_CALLS]probe[")) return SyntaxOfStyle(ToolStyle::kMistralNamed);
  if (has("[TOOL_CALLS][{")) {
    ToolSyntax syntax = SyntaxOfStyle(ToolStyle::kMistralArray);
    if (spaced_array) syntax.open = "[TOOL_CALLS] [";
    return syntax;
  }
  if (has(R"({"name":"probe","parameters":{"key")")) return SyntaxOfStyle(ToolStyle::kLlama);
  return {};
}

}  // namespace

ReplySyntax DetectReplySyntax(const ChatTemplate& chat_template) {
  ReplySyntax syntax;
  syntax.tools = SyntaxOfRendering(RenderProbe(chat_template, 1).value_or(""));
  syntax.one_call_a_message =
      syntax.tools.style != ToolStyle::kNone && !RenderProbe(chat_template, 2).ok();
  syntax.between_parts = SeparatorOfParts(chat_template);
  const std::string& source = chat_template.source();
  for (const ReasoningSyntax& reasoning : kReasoningSyntaxes) {
    if (source.find(reasoning.open) != std::string::npos ||
        source.find(reasoning.close) != std::string::npos) {
      syntax.reasoning = reasoning;
      break;
    }
  }
  return syntax;
}

}  // namespace spillway
