#include <gtest/gtest.h>

#include <array>
#include <random>
#include <vector>

#include "absl/strings/str_split.h"
#include "tests/unit/engine/text/reply_outline.h"

namespace spillway {
namespace {

using enum ToolStyle;

// Also checks that it makes no difference if the text comes a byte at a time.
std::string Read(const ReplyForm& form, std::string_view text) {
  std::vector<std::string_view> bytes;
  bytes.reserve(text.size());
  for (size_t i = 0; i < text.size(); ++i) bytes.push_back(text.substr(i, 1));
  std::string whole = OutlineOf(ParsePieces(form, std::array{text}));
  EXPECT_EQ(OutlineOf(ParsePieces(form, bytes)), whole);
  return whole;
}

std::string Read(ToolStyle style, std::string_view text) { return Read(ToyReplyForm(style), text); }

std::string ReadTagged(const std::string& json) {
  return Read(kHermes, "<tool_call>\n" + json + "\n</tool_call>");
}

std::string ReadParameter(const std::string& key, const std::string& value) {
  return Read(kQwenXml, "<tool_call>\n<function=f>\n<parameter=" + key + ">\n" + value +
                            "\n</parameter>\n</function>\n</tool_call>");
}

TEST(ReplyParser, EachStyleReadsWhatItsSyntaxDescribes) {
  for (const ToolStyle style : {kHermes, kQwenXml, kLlama, kMistralArray, kMistralNamed}) {
    const ToolSyntax syntax = SyntaxOfStyle(style);
    std::string text;
    const auto write = [&](std::initializer_list<std::string_view> pieces) {
      for (const std::string_view piece : pieces) text += piece;
    };
    const bool xml = style == kQwenXml;
    write({syntax.open, syntax.before_name, "f", syntax.before_arguments, syntax.before_key,
           xml ? "text" : R"({"text": ")", syntax.before_value, "é", xml ? "" : "\"}",
           syntax.after_value, syntax.after_arguments, syntax.separator});
    write({syntax.before_name, "g", syntax.before_arguments, xml ? "" : "{}",
           syntax.after_arguments, syntax.close, "\n"});
    EXPECT_EQ(Read(style, text), R"(«f {"text": "é"}»«g {}»)") << text;
  }
}

TEST(ReplyParser, TextAroundCallsIsContent) {
  const std::string call = R"(<tool_call>{"name": "g", "arguments": {}}</tool_call>)";
  EXPECT_EQ(Read(kHermes, " One.\n\n" + call + "\nTwo. "), " One.«g {}»\nTwo. ");
  EXPECT_EQ(Read(kHermes, "\n" + call + "\n\nTwo."), "«g {}»Two.");
  EXPECT_EQ(Read(kHermes, "<tool_call>" + call), "<tool_call>«g {}»");
  EXPECT_EQ(Read(kLlama, R"(One.<|python_tag|>{"name": "g", "parameters": {}})"), "One.«g {}»");
}

TEST(ReplyParser, MalformedCallsStayContent) {
  for (const ToolStyle style : {kHermes, kQwenXml, kLlama, kMistralArray, kMistralNamed}) {
    for (const char* text :
         {" \n", "a <tool_ca", "Use <tool_call> tags. ", "<tool_call>\n{oops}\n</tool_call>\n",
          R"(<tool_call>{"name": "other", "arguments": {}}</tool_call>)",
          R"(<tool_call>{"name": "f)", "<tool_call>\n<function=other>\n</function>\n</tool_call>",
          R"({"name": "f"})", R"({"name": "f", "age": 3, "parameters": {}})",
          R"(So {"name": "f", "parameters": {}})", "<|python_tag|>print(1)", "[TOOL_CALLS][]",
          "[TOOL_CALLS]f is one", "[1, 2]",
          R"(<tool_call>{"name": "f", "arguments": [1]}</tool_call>)"}) {
      EXPECT_EQ(Read(style, text), text);
    }
  }
}

TEST(ReplyParser, MarkersInsideStringsAreText) {
  const std::string arguments = R"({"a": "}\"</tool_call>\\", "b": ["<tool_call>]"]})";
  EXPECT_EQ(ReadTagged(R"({"name": "f", "arguments": )" + arguments + "}"),
            "«f " + arguments + "»");
  EXPECT_EQ(ReadParameter("text", "</function>\n</tool_call>\n</parameter> \"x\"\n"),
            R"(«f {"text": "</function>\n</tool_call>\n</parameter> \"x\"\n"}»)");
}

TEST(ReplyParser, CommonMistakesAreTolerated) {
  for (const char* json :
       {R"({"arguments": {"a": 1}, "name": "f"})", R"({"name": "f", "arguments": "{\"a\": 1}"})",
        R"({{"name": "f", "arguments": {"a": 1}}})", R"({"name": "f", "arguments": {"a": 1})",
        R"({"id": 7, "name":"f", "parameters": {"a": 1}, "more": ["}"]})"}) {
    EXPECT_EQ(ReadTagged(json), R"(«f {"a": 1}»)") << json;
  }
  EXPECT_EQ(ReadTagged(R"({"name": "g"})"), "«g {}»");
  EXPECT_EQ(ReadTagged("{\"name\": \"f\", \"arguments\": {\"a\": \"\n\\d\\'\x01\"}}"),
            R"(«f {"a": "\n\\d'\u0001"}»)");
  EXPECT_EQ(Read(kQwenXml, "So.\n<function=g>\n</function>\n</tool_call>"), "So.«g {}»");
  EXPECT_EQ(Read(kMistralNamed, "[TOOL_CALLS]g[CALL_ID]a1b2c3d4e[ARGS]{}"), "«g {}»");
  EXPECT_EQ(Read(kMistralArray, R"([TOOL_CALLS] [{"name": "g", "arguments": {}, "id": "1"}])"),
            "«g {}»");
}

TEST(ReplyParser, OnlyFourHexadecimalDigitsMakeAUnicodeEscape) {
  EXPECT_EQ(ReadTagged(R"({"name": "f", "arguments": {"a": "C:\users \u00e9 \u12"}})"),
            R"(«f {"a": "C:\\users \u00e9 \\u12"}»)");
}

TEST(ReplyParser, AnXmlValueMayLackItsClosingTagUnlessGuided) {
  const std::string call =
      "<tool_call>\n<function=f>\n<parameter=text>\na\n<parameter=number>\n3\n</function>\n"
      "</tool_call>\n";
  const std::string outline = R"(«f {"text": "a", "number": 3}»)";
  EXPECT_EQ(Read(kQwenXml, call), outline);
  EXPECT_EQ(Read(kQwenXml, call + call), outline + outline);
  EXPECT_EQ(ReadParameter("text", "a\n<parameter=text>\n<parameter=other>"),
            R"(«f {"text": "a\n<parameter=text>\n<parameter=other>"}»)");
  ReplyForm guided = ToyReplyForm(kQwenXml);
  guided.guided = true;
  EXPECT_EQ(Read(guided, "<function=f><parameter=text>a\n<parameter=flag></parameter></function>"),
            R"(«f {"text": "a\n<parameter=flag>"}»)");
}

TEST(ReplyParser, ACallThatIsCutOffDoesNotEnd) {
  EXPECT_EQ(Read(kHermes, R"(<tool_call>{"name": "f", "arguments": {"a": "b\)"), R"(«f {"a": "b\)");
  EXPECT_EQ(ReadTagged(R"({"name": "f", "arguments": {"a": [1)"), "«f {\"a\": [1\n");
  EXPECT_EQ(Read(kQwenXml, "<function=f><parameter=text>ab"), R"(«f {"text": "ab)");
}

TEST(ReplyParser, ArgumentsAreStreamed) {
  const ReplyForm form = ToyReplyForm(kHermes);
  ReplyParser parser(form);
  ReplyParts parts;
  parser.Push("Hi <tool", parts);
  EXPECT_EQ(OutlineOf(parts), "Hi");
  parser.Push(R"(_call>{"name": "f", "arguments": {"a": "b)", parts);
  EXPECT_EQ(OutlineOf(parts), R"(Hi«f {"a": "b)");
}

TEST(ReplyParser, XmlValuesTakeTheirParametersTypes) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"text", "007", R"("007")"},    {"text", " true\n", R"(" true\n")"},
      {"text", "", R"("")"},          {"number", " -1.5e3 ", "-1.5e3"},
      {"number", "few", R"("few")"},  {"flag", "True", "true"},
      {"list", "[1, {}]", "[1, {}]"}, {"list", "[1,", R"("[1,")"},
      {"optional", "None", "null"},   {"optional", "12", R"("12")"},
      {"unlisted", "12", "12"},       {"unlisted", "12 m", R"("12 m")"}};
  for (const auto& [key, text, json] : cases) {
    EXPECT_EQ(ReadParameter(key, text),
              std::string("«f {\"").append(key).append("\": ").append(json).append("}»"));
  }
}

TEST(ReplyParser, TypesAreFoundThroughReferencesAndUnions) {
  const decltype(ParameterTypes::by_name) expected = {{"a", kJsonString | kJsonNull},
                                                      {"b", kJsonInteger | kJsonArray},
                                                      {"c", kJsonListedString},
                                                      {"d", kAnyJsonKind},
                                                      {"e", kAnyJsonKind},
                                                      {"f", kJsonBoolean}};
  EXPECT_EQ(ReadParameterTypes(R"({"$defs": {"unit": {"enum": ["1", "2"]}}, "properties": {
      "a": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "b": {"type": ["integer", "array"]},
      "c": {"allOf": [{"$ref": "#/$defs/unit"}]}, "d": {"$ref": "#/properties/d"},
      "e": {"$ref": "#nowhere"}}, "oneOf": [{"properties": {"f": {"const": true}}}]})")
                .by_name,
            expected);
}

TEST(ReplyParser, AFormattedAnswerIsNoCall) {
  ReplyForm llama = ToyReplyForm(kLlama);
  ReplyForm hermes = ToyReplyForm(kHermes);
  llama.formatted = hermes.formatted = true;
  const std::string object = R"({"name": "g", "parameters": {}})";
  EXPECT_EQ(Read(llama, object), object);
  EXPECT_EQ(Read(llama, "<|python_tag|>" + object + "; " + object), "«g {}»«g {}»");
  EXPECT_EQ(Read(hermes, " \"<tool_call>" + object), " \"<tool_call>" + object);
}

TEST(ReplyParser, ReasoningIsOnlyAtTheStart) {
  const ReplyForm before = ToyReplyForm(kLlama, ReasoningPhase::kBefore);
  const ReplyForm inside = ToyReplyForm(kHermes, ReasoningPhase::kInside);
  EXPECT_EQ(Read(before, "\n<think>\na\n\n<b\n</think>\n\n c</think>"), "~a\n\n<b~ c</think>");
  EXPECT_EQ(Read(before, "<think>\n\n</think>\n\n{\"name\": \"g\", \"parameters\": {}}"), "«g {}»");
  EXPECT_EQ(Read(before, " a <think>b</think>"), " a <think>b</think>");
  EXPECT_EQ(Read(before, " <thin"), " <thin");
  EXPECT_EQ(Read(before, "<think>a</thin"), "~a</thin~");
  EXPECT_EQ(Read(inside, "a</think>b"), "~a~b");
  EXPECT_EQ(Read(inside, "<think>\na</think>b"), "~a~b");
}

TEST(ReplyParser, ACallEndsReasoningThatIsNeverClosed) {
  const ReplyForm form = ToyReplyForm(kHermes, ReasoningPhase::kInside);
  const std::string call = R"(<tool_call>{"name": "g", "arguments": {}}</tool_call>)";
  EXPECT_EQ(Read(form, "Use <tool_call>.\n\n" + call + "\n" + call + "\n"),
            "~Use <tool_call>.~«g {}»«g {}»");
  EXPECT_EQ(Read(form, call + " Done."), "«g {}»Done.");
  EXPECT_EQ(Read(form, "Say " + call + " ?\n</think>No."), "~Say " + call + " ?~No.");
  EXPECT_EQ(Read(form, call + "</think>" + call), "~" + call + "~«g {}»");
  for (const std::string text :
       {R"(So <tool_call>{"name": "g", "arguments": {"a)", R"({"name": "g", "arguments": {}})",
        R"(<tool_call>{"name": "other", "arguments": {}}</tool_call>)"}) {
    EXPECT_EQ(Read(form, text), "~" + text + "~");
  }
}

TEST(ReplyParser, AWholeAnswerOfUnmarkedJsonIsCalls) {
  const std::string call = R"({"name": "f", "arguments": {"a": "```"}})";
  const std::string outline = R"(«f {"a": "```"}»)";
  const std::string fenced = "```json\n" + call + "\n```";
  for (const ToolStyle style : {kHermes, kQwenXml, kLlama, kMistralArray, kMistralNamed}) {
    for (const std::string& text :
         {call, "\n" + fenced + "\n", "```\r\n" + call, "[" + call + "]"}) {
      EXPECT_EQ(Read(style, text), outline) << text;
    }
    EXPECT_EQ(Read(style, (fenced + "\n").append(fenced)), outline + outline);
    for (const std::string& text : {fenced + " is how.", "Write " + fenced, fenced + "{"}) {
      EXPECT_EQ(Read(style, text), text);
    }
  }
  EXPECT_EQ(Read(kHermes, "<tools>\n" + call + "\n</tools>"), outline);
  EXPECT_EQ(Read(kHermes, call + "\n</tool_call>"), outline);
  for (const std::string& text : std::vector<std::string>{
           call + " is how.", call + R"({"name": "other", "arguments": {}})", "```json\n```",
           R"({"name": "f", "parameters": {}, "description": "A tool."})",
           R"({"name": "f", "arguments": {oops}})", R"({"name": "f", "arguments": {})"}) {
    EXPECT_EQ(Read(kHermes, text), text);
  }
}

TEST(ReplyParser, WhatCannotBeACallIsNotHeldBack) {
  const ReplyForm answer = ToyReplyForm(kHermes);
  const ReplyForm inside = ToyReplyForm(kHermes, ReasoningPhase::kInside);
  for (const std::string text : {"```python\nx", R"({"name": "Ada",)", "[1", "<tool_call> is"}) {
    for (const ReplyForm* form : {&answer, &inside}) {
      ReplyParts parts;
      ReplyParser(*form).Push(text, parts);
      ASSERT_EQ(parts.size(), 1);
      EXPECT_EQ(parts.front().text, text);
    }
  }
}

TEST(ReplyParser, APromptsEndSaysWhereTheReplyStarts) {
  const ReasoningSyntax think = ToyReplyForm(kNone).syntax.reasoning;
  EXPECT_EQ(PhaseAfterPrompt(think, "<think> user assistant\n"), ReasoningPhase::kBefore);
  EXPECT_EQ(PhaseAfterPrompt(think, "assistant\n<think>\n"), ReasoningPhase::kInside);
  EXPECT_EQ(PhaseAfterPrompt(think, "<think>\n\n</think>\n\n"), ReasoningPhase::kAfter);
  EXPECT_EQ(PhaseAfterPrompt({}, "<think>"), ReasoningPhase::kAfter);
}

TEST(ReplyParser, AnySplitOfAnyTextGivesTheSameParts) {
  // Half of the texts start with the marker and one of words 9 to 12, which resemble a call.
  const std::vector<std::string> words = absl::StrSplit(
      "<think>~</think>~<tool_call>~</tool_call>~<|python_tag|>~[TOOL_CALLS]~[ARGS]~[CALL_ID]~"
      R"([TOOL_CALLS]f~{"name": "f", "arguments": {~{"name": "g"~"parameters": ~<function=f>~)"
      "</function>~<parameter=text>~<parameter=number>~</parameter>~"
      "{~}~}}~```~[~]~\"~\\~,~;~:~<~\n~ ~1~é",
      '~');
  std::mt19937 random(7);
  int with_calls = 0;
  for (int round = 0; round < 12000; ++round) {
    ReplyForm form = ToyReplyForm(static_cast<ToolStyle>(1 + (random() % 5)),
                                  static_cast<ReasoningPhase>(random() % 3));
    form.formatted = random() % 8 == 0;
    std::string text;
    if (random() % 2 == 0) text.append(form.syntax.tools.marker).append(words[9 + (random() % 4)]);
    for (size_t left = random() % 16; left > 0; --left) text += words[random() % words.size()];
    std::vector<std::string_view> pieces;
    for (size_t at = 0; at < text.size(); at += pieces.back().size()) {
      pieces.push_back(std::string_view(text).substr(at, random() % 7));
    }
    const std::string whole = OutlineOf(ParsePieces(form, std::array{std::string_view(text)}));
    ASSERT_EQ(OutlineOf(ParsePieces(form, pieces)), whole) << text;
    if (whole.find("«") != std::string::npos) {
      ++with_calls;
    } else if (form.phase == ReasoningPhase::kAfter) {
      ASSERT_EQ(whole, text);
    }
  }
  EXPECT_GT(with_calls, 1200);
}

}  // namespace
}  // namespace spillway
