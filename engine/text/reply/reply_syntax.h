#pragma once

// How a model marks its reasoning and its tool calls. The syntax is detected from the chat
// template, and both the reply parser and the grammar follow it.

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace spillway {

class ChatTemplate;
class Tokenizer;

enum class ToolStyle : uint8_t {
  kNone,          // the template has no tools, or writes calls in a way that is not known here
  kHermes,        // <tool_call> {"name": ..., "arguments": {...}} </tool_call>
  kQwenXml,       // <tool_call> <function=...> <parameter=...> ... </parameter> </function> ...
  kLlama,         // {"name": ..., "parameters": {...}}
  kMistralArray,  // [TOOL_CALLS][{"name": ..., "arguments": {...}}]
  kMistralNamed,  // [TOOL_CALLS]name[ARGS]{...}
};

// How a model writes its tool calls:
//
//   calls = open call (separator call)* close
//   call  = before_name NAME before_arguments ARGUMENTS after_arguments
//
// ARGUMENTS is a JSON object, except in kQwenXml:
//
//   ARGUMENTS = (before_key KEY before_value VALUE after_value)*
//
// There the VALUE of a string is its text without quotes, and any other VALUE is JSON.
struct ToolSyntax {
  ToolStyle style = ToolStyle::kNone;
  // The marker distinguishes calls from text. It is the start of `open` or `before_name`, except in
  // kLlama, where it may come before the calls or be left out.
  std::string_view marker;
  std::string_view open;
  std::string_view before_name;
  std::string_view before_arguments;
  std::string_view after_arguments;
  std::string_view separator;
  std::string_view close;
  std::string_view before_key;
  std::string_view before_value;
  std::string_view after_value;
};

// A reply may start with: open REASONING close gap. All are empty if the model does not reason.
struct ReasoningSyntax {
  std::string_view open;
  std::string_view close;
  std::string_view gap;
};

// What a model writes around its answer. The pieces are literals, so they never dangle.
struct ReplySyntax {
  ToolSyntax tools;
  ReasoningSyntax reasoning;
  bool one_call_a_message = false;  // the template rejects a past message with several calls
  // What the template puts between a message's text parts, or a newline if it takes only strings.
  std::string_view between_parts = "\n";
};

ToolSyntax SyntaxOfStyle(ToolStyle style);

// Renders a short conversation with a call, and looks at how the template wrote it.
ReplySyntax DetectReplySyntax(const ChatTemplate& chat_template);

// The parts of the syntax that a tokenizer may hold as special tokens.
std::vector<std::string_view> MarkersOf(const ReplySyntax& syntax);

enum class ReasoningPhase : uint8_t {
  kBefore,  // the reply may open reasoning
  kInside,  // the prompt has opened it
  kAfter,   // the prompt has closed it, or the model has none
};

// The phase in which the reply to a rendered chat starts.
ReasoningPhase PhaseAfterPrompt(const ReasoningSyntax& syntax, std::string_view prompt);
ReasoningPhase PhaseAfterPrompt(const ReasoningSyntax& syntax, const Tokenizer& tokenizer,
                                std::span<const int32_t> prompt);

}  // namespace spillway
