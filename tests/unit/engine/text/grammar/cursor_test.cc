#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>
#include <set>

#include "engine/text/utf8.h"
#include "tests/unit/engine/text/grammar/toy_grammars.h"

namespace spillway {
namespace {

// Samples among the allowed tokens until none is allowed.
std::vector<int32_t> SampleReply(const std::shared_ptr<const Grammar>& grammar,
                                 std::mt19937& random) {
  GrammarCursor cursor(grammar);
  std::vector<int32_t> tokens;
  for (NextTokens next = FirstTokens(*grammar);; next = cursor.Advance(tokens.back()).value()) {
    std::vector<int32_t> allowed;
    for (int32_t id = 0; id < kPaddedVocabulary; ++id) {
      if (Allows(next.mask, id)) allowed.push_back(id);
    }
    if (allowed.empty()) {
      EXPECT_TRUE(next.complete);
      return tokens;
    }
    tokens.push_back(allowed[random() % allowed.size()]);
  }
}

TEST(GrammarCursor, AnyCharacterIsValidUtf8AndNeverASpecialTokenOrPadding) {
  for (const nlohmann::json& file : {ByteLevelFile(), SentencePieceFile()}) {
    ToyGrammars toy(file);
    const auto grammar = toy.compiler.Compile(RegexSpec("(?s).{5}")).value();
    std::mt19937 random(1);
    for (int trial = 0; trial < 400; ++trial) {
      std::string bytes;
      for (const int32_t id : SampleReply(grammar, random)) {
        ASSERT_LT(id, toy.tokenizer->vocab_size());
        ASSERT_FALSE(toy.tokenizer->IsSpecial(id));
        bytes += toy.tokenizer->TokenBytes(id);
      }
      ASSERT_TRUE(IsValidUtf8(bytes));
      ASSERT_EQ(std::ssize(bytes) - std::ranges::count_if(bytes, IsUtf8Continuation), 5);
    }
  }
}

TEST(GrammarCursor, ADroppedLeadingSpaceIsNoPartOfTheAnswer) {
  ToyGrammars toy(SentencePieceFile());
  const GrammarSpec spec{.answer = {.kind = AnswerKind::kChoice, .choices = {"Paris", " is"}},
                         .drops_leading_space = true};
  const auto grammar = toy.compiler.Compile(spec).value();
  EXPECT_TRUE(Allows(FirstTokens(*grammar).mask, toy.tokenizer->FindToken("▁Paris").value()));
  EXPECT_TRUE(Allows(FirstTokens(*grammar).mask, 'P'));
  std::mt19937 random(1);
  std::set<std::string> texts;
  for (int trial = 0; trial < 100; ++trial) {
    texts.insert(toy.tokenizer->Decode(SampleReply(grammar, random), /*skip_special_tokens=*/true));
  }
  EXPECT_EQ(texts, (std::set<std::string>{"Paris", " is"}));
}

TEST(GrammarCursor, ASpecialMarkerStandsOnlyWhereTheSyntaxHasIt) {
  nlohmann::json file = ByteLevelFile();
  for (const char* marker : {"[TOOL_CALLS]", "</think>"}) {
    const size_t id = file["model"]["vocab"].size();
    file["model"]["vocab"][marker] = id;
    file["added_tokens"].push_back({{"id", id}, {"content", marker}, {"special", true}});
  }
  ToyGrammars toy(file);
  const int32_t calls = toy.tokenizer->FindToken("[TOOL_CALLS]").value();
  const int32_t close = toy.tokenizer->FindToken("</think>").value();
  const GrammarSpec spec{.tools = {{.name = "f", .parameters = "{}"}},
                         .calls_required = true,
                         .syntax = {.tools = SyntaxOfStyle(ToolStyle::kMistralNamed),
                                    .reasoning = {.open = "<think>", .close = "</think>"}},
                         .phase = ReasoningPhase::kInside};
  const auto grammar = toy.compiler.Compile(spec).value();

  EXPECT_TRUE(Allows(After(grammar, "Hmm.").mask, close));
  EXPECT_FALSE(After(grammar, "Hmm.").complete);
  EXPECT_TRUE(Allows(After(grammar, "Hmm.</think>").mask, calls));
  const NextTokens in_string = After(grammar, R"(</think>[TOOL_CALLS]f[ARGS]{"a": "b)");
  EXPECT_TRUE(Allows(in_string.mask, '['));
  EXPECT_FALSE(Allows(in_string.mask, calls));
  EXPECT_FALSE(Allows(in_string.mask, close));
}

TEST(GrammarCursor, ChoicesAndLongEnumsAdmitTheirWordsAlone) {
  ToyGrammars toy;
  std::mt19937 random(1);
  const auto word = [&] {
    std::string text;
    for (size_t size = random() % 5; size > 0; --size) {
      text += std::array{"a", "|", "é", "è", "😀"}[random() % 5];
    }
    return text;
  };
  for (const size_t count : {1, 2, 5, 20, 300}) {
    std::vector<std::string> words(count);
    std::ranges::generate(words, word);
    const auto choice =
        toy.compiler.Compile({.answer = {.kind = AnswerKind::kChoice, .choices = words}}).value();
    const auto listed =
        toy.compiler.Compile(SchemaSpec(nlohmann::json{{"enum", words}}.dump())).value();
    for (size_t trial = 0; trial < 100; ++trial) {
      const std::string text = trial % 2 == 0 ? word() : words[trial % count];
      const bool expected = std::ranges::find(words, text) != words.end();
      ASSERT_EQ(After(choice, text).complete, expected) << text;
      ASSERT_EQ(After(listed, '"' + text + '"').complete, expected) << text;
    }
  }
}

struct SchemaCase {
  const char* schema;
  const char* admitted;
  const char* ruled_out;
};

TEST(GrammarCursor, SchemasAdmitWhatTheyShould) {
  ToyGrammars toy;
  for (const auto& [schema, admitted, ruled_out] : std::vector<SchemaCase>{
           {R"({"type": "object"})", "{\n  \"a\": [1, {}]\n}", "[]"},
           {R"({"type": "array"})", R"([1, "a"])", "{}"},
           {R"({"properties": {"b": {}, "a": {}}})", R"({"b": 1, "a": 2})", R"({"c": 1})"},
           {R"({"properties": {"a": false, "b": true}})", R"({"b": 1})", R"({"a": 1})"},
           {R"({"maxLength": 3})", "\"é😀\\t\"", "\"\t\""},
           {R"({"pattern": "^https://"})", R"("https://a.b")", R"("http://a.b")"},
           {R"({"pattern": "\\.txt$"})", R"("a.txt")", R"("a.txt2")"},
           {R"({"pattern": "^.{2,3000}$"})", R"("ab")", R"("a"b")"},
           {R"({"format": "ipv4"})", R"("0.10.199.255")", R"("1.2.03.4")"},
           {R"({"format": "date"})", R"("2000-02-29")", R"("1900-02-29")"},
           {R"({"format": "date-time"})", R"("2024-12-31T23:59:59.5Z")",
            R"("2024-04-31T00:00:00Z")"},
           {R"({"format": "uri", "minLength": 1, "maxLength": 2083})", R"("a://b/c")", R"("a b")"},
           {R"({"type": "integer", "minimum": 1, "exclusiveMinimum": true})", "2", "1"},
           {R"({"type": "integer", "minimum": -1e30, "maximum": 1e30})", "-12345678901234", "1.5"},
           {R"({"type": "number", "multipleOf": 5})", "15", "16"},
           {R"({"items": [{"const": 1}], "additionalItems": {"const": 2}})", "[1, 2]", "[2]"},
           {R"({"anyOf": [{"not": {}}, {"type": "null"}]})", "null", "1"},
           {R"({"propertyNames": {"enum": ["a"]}})", R"({"a": 1})", R"({"b": 1})"},
           {R"({"items": {"$ref": "#", "maxItems": 1}})", "[[[]], []]", "[[[], []]]"},
           {R"({"allOf": [{"properties": {"a": {}}, "additionalProperties": false},
                          {"properties": {"b": {}}}]})",
            R"({"a": 1})", R"({"b": 1})"},
       }) {
    const auto grammar = toy.compiler.Compile(SchemaSpec(schema));
    ASSERT_TRUE(grammar.ok()) << schema << grammar.status();
    EXPECT_TRUE(After(*grammar, admitted).complete) << schema;
    EXPECT_FALSE(After(*grammar, ruled_out).complete) << schema;
  }
}

}  // namespace
}  // namespace spillway
