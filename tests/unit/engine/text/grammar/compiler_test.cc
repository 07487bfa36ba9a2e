#include <gmock/gmock.h>

#include <list>
#include <random>

#include "tests/unit/engine/text/grammar/toy_grammars.h"

namespace spillway {
namespace {

using testing::HasSubstr;

TEST(GrammarCompiler, EvictsTheLeastRecentlyUsed) {
  constexpr size_t kCapacity = 3;
  ToyGrammars toy(ByteLevelFile(), {.cached_grammars = kCapacity});
  std::list<std::string> expected;
  std::mt19937 random(1);
  for (int step = 0; step < 100; ++step) {
    const std::string pattern = std::to_string(random() % 6);
    const auto cached = toy.compiler.Find(RegexSpec(pattern));
    ASSERT_EQ(cached != nullptr, expected.remove(pattern) == 1);
    const auto grammar = toy.compiler.Compile(RegexSpec(pattern)).value();
    ASSERT_TRUE(!cached || cached == grammar);
    ASSERT_TRUE(After(grammar, pattern).complete);
    expected.push_front(pattern);
    if (expected.size() > kCapacity) expected.pop_back();
  }
}

TEST(GrammarCompiler, CachesNoGrammarBeyondTheByteLimit) {
  ToyGrammars toy(ByteLevelFile(), {.cached_bytes = 20000});
  const GrammarSpec large = RegexSpec(std::string(10000, 'a'));
  for (const GrammarSpec& spec : {RegexSpec("a"), large}) toy.compiler.Compile(spec).value();
  EXPECT_EQ(toy.compiler.Find(large), nullptr);
  EXPECT_NE(toy.compiler.Find(RegexSpec("a")), nullptr);
}

TEST(GrammarCompiler, EvictsAGrammarThatHasGrownInTheCache) {
  ToyGrammars toy(ByteLevelFile(), {.cached_bytes = 50000});
  const auto grammar = toy.compiler.Compile(RegexSpec("[ -~]{1,100}")).value();
  toy.compiler.Compile(RegexSpec("a")).value();
  ASSERT_GT(grammar.use_count(), 1);
  ASSERT_TRUE(After(grammar, std::string(100, 'a')).complete);
  toy.compiler.Compile(RegexSpec("b")).value();
  EXPECT_EQ(grammar.use_count(), 1);
}

TEST(GrammarCompiler, StopsAtTheTimeLimitOrWhenCancelled) {
  const GrammarSpec endless = RegexSpec("((a{1,100}){1,100}b?){1,100}");
  ToyGrammars short_time(ByteLevelFile(), {.compile_time = std::chrono::microseconds(100)});
  EXPECT_THAT(MessageOf(short_time.compiler.Compile(endless).status()),
              HasSubstr("takes more than"));

  std::stop_source stop;
  stop.request_stop();
  EXPECT_TRUE(
      absl::IsCancelled(ToyGrammars().compiler.Compile(endless, stop.get_token()).status()));
}

// Each limit makes another allocation throw, and xgrammar has to unwind from all of them.
TEST(GrammarCompiler, StopsCleanlyWhereverMemoryRunsOut) {
  const auto tokenizer = ToyGrammars().tokenizer;
  const GrammarSpec spec = SchemaSpec(R"({"items": {"properties": {"a": {"pattern": "^x+$"}}}})");
  int refusals = 0;
  for (size_t bytes = 1000;; bytes += bytes / 16, ++refusals) {
    GrammarCompiler compiler(tokenizer, kPaddedVocabulary, {}, {.compile_bytes = bytes});
    const absl::Status status = compiler.Compile(spec).status();
    if (status.ok()) break;
    ASSERT_THAT(MessageOf(status), HasSubstr("memory limit"));
  }
  EXPECT_GT(refusals, 20);
}

TEST(GrammarCompiler, FollowsALongChainOfReferences) {
  std::string schema = R"({"$ref": "#/d/0", "d": [)";
  for (int i = 1; i < 5000; ++i) schema += fmt::format(R"({{"items": {{"$ref": "#/d/{}"}}}},)", i);
  ToyGrammars toy;
  EXPECT_TRUE(After(toy.compiler.Compile(SchemaSpec(schema + "{}]}")).value(), "[[]]").complete);
}

TEST(GrammarCompiler, RefusesAPatternThatWouldFillTheStack) {
  std::string schema = R"({"pattern": "^)";
  for (int i = 0; i < 8000; ++i) schema += "a?";
  const absl::Status status = ToyGrammars().compiler.Compile(SchemaSpec(schema + "$\"}")).status();
  EXPECT_THAT(MessageOf(status), HasSubstr("nest too deeply"));
}

TEST(GrammarCompiler, RandomPatternsCompileOrAreRefused) {
  ToyGrammars toy;
  const std::vector<std::string_view> pieces = {
      "a", "é", ".", "(",  ")", "[", "]", "^",  "$",  "|", "*", "+", "?",       "{",   "}",
      "2", ",", "-", "\\", "d", "u", "x", "\"", "(?", "<", ">", ":", {"\0", 1}, "\xff"};
  std::mt19937 random(1);
  int compiled = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::string pattern;
    for (size_t size = random() % 9; size > 0; --size) pattern += pieces[random() % pieces.size()];
    const absl::Status status = toy.compiler.Compile(RegexSpec(pattern)).status();
    ASSERT_TRUE(status.ok() || absl::IsInvalidArgument(status)) << pattern;
    compiled += status.ok() ? 1 : 0;
  }
  EXPECT_GT(compiled, 300);
}

// Most keywords get a value of the wrong type.
nlohmann::json RandomSchema(std::mt19937& random, int depth) {
  static const nlohmann::json leaves = nlohmann::json::parse(
      R"([true, false, null, {}, [], 0, 2, -1, 0.5, 1e300, "#", "object", "array", "integer", "a+",
          ["a"], ["string", "number"], "date"])");
  static const nlohmann::json keywords = nlohmann::json::parse(
      R"(["type", "$ref", "enum", "const", "anyOf", "allOf", "oneOf", "items", "prefixItems", "a",
          "properties", "required", "additionalProperties", "patternProperties", "propertyNames",
          "minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties",
          "minimum", "exclusiveMaximum", "multipleOf", "pattern", "format"])");
  if (depth == 0 || (depth < 3 && random() % 2 == 0)) return leaves[random() % leaves.size()];
  nlohmann::json schema = nlohmann::json::object();
  for (size_t size = 1 + random() % 2; size > 0; --size) {
    const std::string keyword = keywords[random() % keywords.size()];
    const nlohmann::json value = RandomSchema(random, depth - 1);
    const bool is_list = keyword.ends_with("Of") || keyword == "prefixItems";
    schema[keyword] = is_list ? nlohmann::json::array({value, RandomSchema(random, 1)}) : value;
  }
  return schema;
}

TEST(GrammarCompiler, RandomSchemasCompileOrAreRefused) {
  ToyGrammars toy;
  std::mt19937 random(1);
  int compiled = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    const std::string schema = RandomSchema(random, 3).dump();
    const absl::Status status = toy.compiler.Compile(SchemaSpec(schema)).status();
    ASSERT_TRUE(status.ok() || absl::IsInvalidArgument(status)) << schema;
    compiled += status.ok() ? 1 : 0;
    if (trial % 8 != 0) continue;
    const GrammarSpec call{.tools = {{.name = "f", .parameters = schema}},
                           .calls_required = true,
                           .syntax = {.tools = SyntaxOfStyle(ToolStyle::kQwenXml)}};
    const absl::Status lenient = toy.compiler.Compile(call).status();
    ASSERT_TRUE(lenient.ok() || MessageOf(lenient).starts_with("has no tool")) << schema << lenient;
  }
  EXPECT_GT(compiled, 50);
}

}  // namespace
}  // namespace spillway
