#include "engine/text/reply/reply_syntax.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "engine/text/chat_template.h"
#include "engine/text/tokenizer/tokenizer.h"
#include "engine/text/utf8.h"

namespace spillway {
namespace {

constexpr std::string_view kProbeTools = R"([{"type": "function", "function": {
    "name": "probe", "description": "Probes.", "parameters": {"type": "object",
    "properties": {"key": {"type": "string", "description": "A key."}}, "required": ["key"]}}}])";

constexpr std::array kReasoningSyntaxes = {
    ReasoningSyntax{.open = "<think>", .close = "</think>", .gap = "\n\n"},
    ReasoningSyntax{.open = "[THINK]", .close = "[/THINK]"},
};

// Renders a question, an assistant message with `calls` calls, and their results.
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

ToolSyntax SyntaxOfRenderedCall(std::string text) {
  const bool spaced_array = text.find("[TOOL_CALLS] [") != std::string::npos;
  std::erase_if(text, [](char byte) { return byte == ' ' || byte == '\n'; });
  const auto has = [&](std::string_view part) { return text.find(part) != std::string::npos; };
  if (has("<tool_call><function=probe>")) return SyntaxOfStyle(ToolStyle::kQwenXml);
  // Some templates only describe the syntax, and leave past calls to the message's content.
  if (has(R"(<tool_call>{"name":)") && has("Probes.")) return SyntaxOfStyle(ToolStyle::kHermes);
  if (has("[TOOL_CALLS]probe[")) return SyntaxOfStyle(ToolStyle::kMistralNamed);
  if (has("[TOOL_CALLS][{")) {
    ToolSyntax syntax = SyntaxOfStyle(ToolStyle::kMistralArray);
    if (spaced_array) syntax.open = "[TOOL_CALLS] [";
    return syntax;
  }
  if (has("<|tool_call|>followedbyaJSONlist") && has("Probes.")) {
    // Granite's calls are Mistral's array after another marker. The model spells that marker
    // without the bars that its own template asks for.
    ToolSyntax syntax = SyntaxOfStyle(ToolStyle::kMistralArray);
    syntax.marker = "<tool_call>";
    syntax.open = "<tool_call>[";
    return syntax;
  }
  if (has(R"({"name":"probe","parameters":{"key")")) return SyntaxOfStyle(ToolStyle::kLlama);
  return {};
}

}  // namespace

ToolSyntax SyntaxOfStyle(ToolStyle style) {
  switch (style) {
    case ToolStyle::kNone:
      break;
    case ToolStyle::kHermes:
      return {.style = style,
              .marker = "<tool_call>",
              .before_name = "<tool_call>\n{\"name\": \"",
              .before_arguments = R"(", "arguments": )",
              .after_arguments = "}\n</tool_call>",
              .separator = "\n"};
    case ToolStyle::kQwenXml:
      return {.style = style,
              .marker = "<tool_call>",
              .before_name = "<tool_call>\n<function=",
              .before_arguments = ">\n",
              .after_arguments = "</function>\n</tool_call>",
              .separator = "\n",
              .before_key = "<parameter=",
              .before_value = ">\n",
              .after_value = "\n</parameter>\n"};
    case ToolStyle::kLlama:
      return {.style = style,
              .marker = "<|python_tag|>",
              .before_name = R"({"name": ")",
              .before_arguments = R"(", "parameters": )",
              .after_arguments = "}",
              .separator = "; "};
    case ToolStyle::kMistralArray:
      return {.style = style,
              .marker = "[TOOL_CALLS]",
              .open = "[TOOL_CALLS][",
              .before_name = R"({"name": ")",
              .before_arguments = R"(", "arguments": )",
              .after_arguments = "}",
              .separator = ", ",
              .close = "]"};
    case ToolStyle::kMistralNamed:
      return {.style = style,
              .marker = "[TOOL_CALLS]",
              .before_name = "[TOOL_CALLS]",
              .before_arguments = "[ARGS]"};
  }
  return {};
}

std::vector<std::string_view> MarkersOf(const ReplySyntax& syntax) {
  std::vector<std::string_view> markers = {syntax.reasoning.open, syntax.reasoning.close,
                                           syntax.tools.marker};
  const ToolStyle style = syntax.tools.style;
  if (style == ToolStyle::kHermes || style == ToolStyle::kQwenXml) {
    markers.emplace_back("</tool_call>");
  }
  if (style == ToolStyle::kQwenXml) {
    markers.insert(markers.end(), {"<function=", "</function>", "<parameter=", "</parameter>"});
  }
  if (style == ToolStyle::kMistralNamed) markers.insert(markers.end(), {"[ARGS]", "[CALL_ID]"});
  std::erase(markers, "");
  return markers;
}

ReasoningPhase PhaseAfterPrompt(const ReasoningSyntax& syntax, std::string_view prompt) {
  prompt = TrimRight(prompt, IsWhiteSpace);
  if (syntax.open.empty() || prompt.ends_with(syntax.close)) return ReasoningPhase::kAfter;
  return prompt.ends_with(syntax.open) ? ReasoningPhase::kInside : ReasoningPhase::kBefore;
}

ReasoningPhase PhaseAfterPrompt(const ReasoningSyntax& syntax, const Tokenizer& tokenizer,
                                std::span<const int32_t> prompt) {
  constexpr size_t kTailTokens = 32;  // enough for a marker and white space, even as bytes
  const auto tail = prompt.last(std::min(prompt.size(), kTailTokens));
  return PhaseAfterPrompt(syntax, tokenizer.Decode(tail, /*skip_special_tokens=*/false));
}

ReplySyntax DetectReplySyntax(const ChatTemplate& chat_template) {
  ReplySyntax syntax;
  syntax.tools = SyntaxOfRenderedCall(RenderProbe(chat_template, 1).value_or(""));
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
