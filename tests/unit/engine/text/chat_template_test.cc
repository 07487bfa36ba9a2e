#include "engine/text/chat_template.h"

#include <gmock/gmock.h>

#include <random>

#include "tests/unit/support/toy_tokenizers.h"

namespace spillway {
namespace {

using nlohmann::ordered_json;
using testing::HasSubstr;

// Returns the rendered text, or the message of the InvalidArgument.
std::string Rendered(const absl::StatusOr<ChatTemplate>& chat, std::string_view tools = "null",
                     std::string_view kwargs = "null") {
  const auto messages = ordered_json::parse(R"([{"role": "user", "content": "is"}])");
  const auto tool_list = ordered_json::parse(tools);
  const auto variables = ordered_json::parse(kwargs);
  const absl::StatusOr<std::string> text =
      chat.ok() ? chat->Render({&messages, &tool_list, &variables}) : chat.status();
  if (text.ok()) return *text;
  EXPECT_TRUE(absl::IsInvalidArgument(text.status()));
  return MessageOf(text.status());
}

std::string Outcome(const std::string& source) { return Rendered(ChatTemplate::Parse(source, {})); }

std::string Repeated(std::string_view text, int times) {
  std::string repeated;
  for (int i = 0; i < times; ++i) repeated += text;
  return repeated;
}

TEST(ChatTemplate, ATemplateThatWritesBosGivesOneBos) {
  const auto tokenizer = ToyTokenizer(SentencePieceFile(), R"({"bos_token": "<s>"})");
  const std::string prompt = Rendered(
      ChatTemplate::Parse("{{ bos_token }}{{ messages[0].content }}", tokenizer->special_tokens()));
  EXPECT_EQ(*tokenizer->Encode(prompt, false), IdsOf(*tokenizer, {"<s>", "▁is"}));
}

TEST(ChatTemplate, KeepsTheOrderOfKeys) {
  EXPECT_EQ(Rendered(ChatTemplate::Parse("{{ tools | tojson }}", {}), R"([{"z":1,"a":"<é>"}])"),
            R"([{"z": 1, "a": "<é>"}])");
}

TEST(ChatTemplate, KwargsOverrideSpecialTokensButNotMessages) {
  const auto chat =
      ChatTemplate::Parse("{{ eos_token }}{{ messages | length }}", {{"eos_token", "a"}});
  EXPECT_EQ(Rendered(chat, "null", R"({"eos_token": "{{ 2 }}", "messages": []})"), "{{ 2 }}1");
  EXPECT_THAT(Rendered(chat, "null", "[]"), HasSubstr("must be an object"));
}

TEST(ChatTemplate, PassesOnTheTemplatesOwnRefusal) {
  EXPECT_EQ(Outcome("{{ raise_exception('Roles must alternate') }}"),
            "the chat template refused the request: Roles must alternate");
}

TEST(ChatTemplate, ErrorsNameTheLineAndTheCause) {
  EXPECT_THAT(Outcome("a\n{% include 'b' %}"), HasSubstr("line 2: the tag 'include'"));
  EXPECT_THAT(Outcome("{% if a %}"), HasSubstr("'endif'"));
  EXPECT_THAT(Outcome("\n\n{{ missing.name }}"), HasSubstr("line 3: 'missing' is undefined"));
  EXPECT_THAT(Outcome("{{ 1 | novel }}"), HasSubstr("filter 'novel'"));
  EXPECT_THAT(Outcome("{{ 2 ** 64 }}"), HasSubstr("overflows"));
}

TEST(ChatTemplate, RefusesInputThatIsTooDeepOrNotUtf8) {
  const auto chat = ChatTemplate::Parse("{{ tools }}", {});
  EXPECT_THAT(Rendered(chat, Repeated("[", 100'000) + Repeated("]", 100'000)), HasSubstr("depth"));
  const ordered_json messages = ordered_json::array({"\xFF"});
  EXPECT_THAT(MessageOf(chat->Render({&messages}).status()), HasSubstr("UTF-8"));
}

TEST(ChatTemplateLimits, StopEndlessLoops) {
  EXPECT_THAT(Outcome("{% set r = range(9999) %}{% for a in r %}{% for b in r %}"
                      "{% endfor %}{% endfor %}"),
              HasSubstr("steps"));
  EXPECT_THAT(Outcome("{% set n = namespace(v=0) %}{% for a in range(99) %}"
                      "{% set n.v = [n.v, n.v] %}{% endfor %}{{ n.v == n.v }}"),
              HasSubstr("steps"));
}

TEST(ChatTemplateLimits, StopEndlessRecursion) {
  EXPECT_THAT(Outcome("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"), HasSubstr("depth"));
  EXPECT_THAT(Outcome("{% set n = namespace(v=0) %}{% for a in range(99999) %}"
                      "{% set n.v = [n.v] %}{% endfor %}"),
              HasSubstr("depth"));
  for (const char* unit : {"(", "[", "-", "not ", "1+", "a.", "a|", "1 if 1 else "}) {
    EXPECT_THAT(Outcome("{{ " + Repeated(unit, 50'000) + "a }}"), HasSubstr("depth")) << unit;
  }
  EXPECT_THAT(Outcome(Repeated("{% if 1 %}", 50'000)), HasSubstr("depth"));
  EXPECT_THAT(Outcome("{{ ['a'] | map(" + Repeated("'map', ", 2000) + "'trim') }}"),
              HasSubstr("depth"));
}

TEST(ChatTemplateLimits, StopEndlessOutput) {
  EXPECT_THAT(Outcome("{% set s = 'x' * 9999 %}{% for a in range(99999) %}{{ s }}{% endfor %}"),
              HasSubstr("MiB of output"));
  EXPECT_THAT(Outcome("{{ 'xy' * 9223372036854775807 }}"), HasSubstr("MiB of output"));
  EXPECT_THAT(Outcome("{% set s = 'x' * 99999 %}{% for a in range(99999) %}{% set t = s ~ a %}"
                      "{% endfor %}"),
              HasSubstr("MiB of memory"));
}

TEST(ChatTemplateLimits, AllowChainsAndCyclesOfNamespaces) {
  EXPECT_EQ(Outcome("{% set n = namespace(v=0) %}{% set n.self = n %}{% for a in range(99999) %}"
                    "{% set n.v = namespace(next=n.v) %}{% endfor %}done"),
            "done");
}

TEST(ChatTemplate, DamagedTemplatesRenderOrFailCleanly) {
  const std::string intact =
      "{%- macro f(a, b='é\\n') %}{{ a[::-1] ~ b.split('x')[-1] }}{% endmacro %}{# c #}"
      "{% for m in messages if m.role is in ['user'] %}{% set x %}{{ f(m.content) }}{% endset %}"
      "{{ {'k': [x, 1.5e3 // 2]} | tojson(indent=2) }}{% endfor %}{% raw %}{{{% endraw -%}";
  ASSERT_THAT(Outcome(intact), HasSubstr("750.0"));
  std::mt19937 random(3);
  for (int round = 0; round < 5000; ++round) {
    const size_t cut = random() % intact.size();
    const std::string damaged = intact.substr(0, cut) +
                                intact.substr(random() % intact.size(), random() % 8) +
                                intact.substr(round % 4 == 0 ? intact.size() : cut + 1);
    ASSERT_NO_THROW(nlohmann::json(Outcome(damaged)).dump()) << damaged;
  }
}

TEST(ChatTemplateFolder, LooksInEachPlaceInOrder) {
  const ToyFolder folder;
  const auto load = [&] { return ChatTemplate::Load(folder.path(), {}); };
  EXPECT_TRUE(absl::IsNotFound(load().status()));
  EXPECT_THAT(MessageOf(load().status()), HasSubstr("--chat-template"));

  folder.Write("tokenizer_config.json", R"({"chat_template": "config"})");
  EXPECT_EQ(Rendered(load()), "config");

  folder.Write("chat_template.json", R"({"chat_template": [
      {"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]})");
  EXPECT_EQ(Rendered(load()), "plain");
  EXPECT_EQ(Rendered(load(), "[{}]"), "tools");

  folder.Write("chat_template.jinja", "file\n");
  EXPECT_EQ(Rendered(load(), "[{}]"), "file");
  EXPECT_EQ(Rendered(ChatTemplate::LoadFile(folder.path() / "chat_template.jinja", {})), "file");
  EXPECT_THAT(Rendered(ChatTemplate::LoadFile(folder.path() / "absent", {})), HasSubstr("absent"));
}

TEST(ChatTemplateFolder, ABrokenTemplateLeavesTheTokenizerUsable) {
  const ToyFolder folder;
  folder.Write("tokenizer.json", ByteLevelFile().dump());
  folder.Write("tokenizer_config.json", R"({"chat_template": "{% for"})");
  EXPECT_THAT(Rendered(ChatTemplate::Load(folder.path(), {})), HasSubstr("--chat-template"));
  EXPECT_TRUE(Tokenizer::Load(folder.path()).ok());
}

}  // namespace
}  // namespace spillway
