#include "tests/unit/engine/text/reply_outline.h"

namespace spillway {

ReplyForm ToyReplyForm(ToolStyle style, ReasoningPhase phase) {
  const ParameterTypes types = {.by_name = {{"text", kJsonString},
                                            {"number", kJsonNumber},
                                            {"flag", kJsonBoolean},
                                            {"list", kJsonArray},
                                            {"optional", kJsonString | kJsonNull}}};
  return {.syntax = {.tools = SyntaxOfStyle(style),
                     .reasoning = {.open = "<think>", .close = "</think>"}},
          .phase = phase,
          .tools = {{"f", types}, {"g", {}}}};
}

ReplyParts ParsePieces(const ReplyForm& form, std::span<const std::string_view> pieces) {
  ReplyParser parser(form);
  ReplyParts parts;
  for (const std::string_view piece : pieces) parser.Push(piece, parts);
  parser.Finish(/*cut_short=*/false, parts);
  return parts;
}

std::string OutlineOf(const ReplyParts& parts) {
  std::string outline;
  for (const auto& [kind, text] : parts) {
    if (kind == ReplyPart::Kind::kReasoning) outline += "~";
    if (kind == ReplyPart::Kind::kCall) outline += "«";
    outline += text;
    if (kind == ReplyPart::Kind::kReasoning) outline += "~";
    if (kind == ReplyPart::Kind::kCall) outline += " ";
    if (kind == ReplyPart::Kind::kCallEnd) outline += "»";
  }
  return outline;
}

}  // namespace spillway
