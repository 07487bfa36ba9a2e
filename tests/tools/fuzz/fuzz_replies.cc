// A libFuzzer target for the parsers of reasoning and tool calls. The first byte chooses the form,
// and the second how the text is cut. A tool's schema may follow the text, after a 0xFF.

#include <array>
#include <random>
#include <vector>

#include "base/status.h"
#include "engine/text/json_strings.h"
#include "engine/text/utf8.h"
#include "tests/unit/engine/text/reply_outline.h"

namespace spillway {
namespace {

using Kind = ReplyPart::Kind;

std::vector<std::string_view> CutBetweenCharacters(std::string_view text, uint8_t seed) {
  std::minstd_rand random(seed + 1);
  std::vector<std::string_view> pieces;
  while (!text.empty()) {
    size_t size = std::min<size_t>(text.size(), 1 + (random() % (1 + (seed % 16))));
    while (size < text.size() && IsUtf8Continuation(text[size])) ++size;
    pieces.push_back(text.substr(0, size));
    text.remove_prefix(size);
  }
  return pieces;
}

void CheckParts(const ReplyParts& parts, const ReplyForm& form, std::string_view text) {
  bool has_calls = false;
  bool in_call = false;
  std::string arguments;
  for (const ReplyPart& part : parts) {
    SPILLWAY_CHECK(IsValidUtf8(part.text));
    if (part.kind == Kind::kReasoning) SPILLWAY_CHECK(&part == parts.data());
    if (part.kind == Kind::kCall) SPILLWAY_CHECK(form.tools.contains(part.text));
    if (part.kind == Kind::kArguments || part.kind == Kind::kCallEnd) SPILLWAY_CHECK(in_call);
    if (part.kind == Kind::kArguments) arguments = part.text;
    if (part.kind == Kind::kCallEnd) {
      SPILLWAY_CHECK(arguments.starts_with('{'));
      // Arguments in XML become JSON that the parser itself writes.
      const bool is_xml = form.syntax.tools.style == ToolStyle::kQwenXml;
      if (is_xml && text.find('{') == std::string_view::npos) SPILLWAY_CHECK(IsJson(arguments));
    }
    in_call = part.kind == Kind::kCall || part.kind == Kind::kArguments;
    has_calls = has_calls || in_call;
  }
  if (!has_calls && form.phase == ReasoningPhase::kAfter) SPILLWAY_CHECK(OutlineOf(parts) == text);
}

void FuzzReply(uint8_t choice, uint8_t cuts, std::string_view input) {
  ReplyForm form =
      ToyReplyForm(static_cast<ToolStyle>(choice % 6), static_cast<ReasoningPhase>(choice / 6 % 3));
  form.formatted = choice / 18 % 2 == 1;
  const size_t end = input.find('\xFF');
  if (end != std::string_view::npos) form.tools["g"] = ReadParameterTypes(input.substr(end + 1));
  std::string text;
  AppendLossyUtf8(input.substr(0, end), text);

  const ReplyParts whole = ParsePieces(form, std::array{std::string_view(text)});
  CheckParts(whole, form, text);
  SPILLWAY_CHECK(ParsePieces(form, CutBetweenCharacters(text, cuts)) == whole);
}

}  // namespace
}  // namespace spillway

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size < 2) return 0;
  spillway::FuzzReply(data[0], data[1], {reinterpret_cast<const char*>(data + 2), size - 2});
  return 0;
}
