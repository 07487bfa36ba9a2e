#include "engine/text/reply/reply_syntax.h"

#include <algorithm>

#include "engine/text/tokenizer/tokenizer.h"
#include "engine/text/utf8.h"

namespace spillway {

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
  constexpr size_t kTailTokens = 32;  // a marker and its white space, even at a byte a token
  const auto tail = prompt.last(std::min(prompt.size(), kTailTokens));
  return PhaseAfterPrompt(syntax, tokenizer.Decode(tail, /*skip_special_tokens=*/false));
}

}  // namespace spillway
