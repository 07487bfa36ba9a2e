#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <random>

#include "absl/strings/str_replace.h"
#include "server/cli/bench/random/random_parts.h"
#include "server/cli/corpus/windows.h"

namespace spillway {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// With no merges, each byte is a token, and the two markers follow.
constexpr int kByteVocabulary = 258;

ServedModel ByteModel(bool with_bos) {
  SyntheticTokenizer files = MakeSyntheticTokenizer(kByteVocabulary);
  if (with_bos) {
    absl::StrReplaceAll({{R"("post_processor":null)", R"("post_processor":{
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "<|im_start|>"}}, {"Sequence": {"id": "A"}}],
        "special_tokens": {"<|im_start|>": {"ids": [256]}}})"}},
                        &files.tokenizer_json);
  }
  return {.tokenizer = Tokenizer::Parse(files.tokenizer_json, files.config_json).value(),
          .chat_template = ChatTemplate::Parse(
              "<|im_start|>{% for m in messages %}{{ m.role[0] }}:{{ m.content }};{% endfor %}"
              "{% if add_generation_prompt %}?{% endif %}",
              {})};
}

absl::StatusOr<Corpus> CorpusOf(const std::string& extension, const std::string& content) {
  const std::string path = fmt::format("{}corpus-{}{}", testing::TempDir(), getpid(), extension);
  std::ofstream(path) << content;
  absl::StatusOr<Corpus> corpus = Corpus::Open(path, "--text");
  std::filesystem::remove(path);
  return corpus;
}

// BOS is written as ^, and the end token as $.
std::vector<std::string> SpreadOver(const std::string& extension, const std::string& content,
                                    int count, int tokens, bool with_bos = true) {
  const TokenWindows windows = SpreadWindows(CorpusOf(extension, content).value(),
                                             ByteModel(with_bos), {count, tokens, kByteVocabulary})
                                   .value();
  std::vector<std::string> texts;
  for (const TokenIds& window : windows) {
    std::string& text = texts.emplace_back();
    for (const int32_t id : window) text += id < 256 ? static_cast<char>(id) : "^$"[id - 256];
  }
  return texts;
}

TEST(Windows, EachStartAsAPromptDoes) {
  EXPECT_THAT(SpreadOver(".txt", "abcdefg", 9, 4), ElementsAre("^abc", "^def", "^g"));
  EXPECT_THAT(SpreadOver(".txt", "abcdefg", 9, 3, false), ElementsAre("abc", "def"));
  EXPECT_THAT(SpreadOver(".txt", "abcdefghijklm", 3, 3), ElementsAre("^ab", "^ef", "^ij"));
}

TEST(Windows, AreSharedByShortDocuments) {
  const std::string lines = "\xEF\xBB\xBF{\"text\": \"ab\", \"id\": 1}\r\n\n\"c\"\n\" \"\n\"def\"";
  EXPECT_THAT(SpreadOver("", lines, 9, 5), ElementsAre("^ab^c", "^def"));
  EXPECT_THAT(SpreadOver(".txt", lines, 9, 99, false), ElementsAre("ab$c$def"));
}

TEST(Windows, HoldChatsAsTheTemplateWritesThem) {
  const std::string chat =
      R"({"messages": [{"role": "user", "content": "hi"},)"
      R"({"role": "assistant", "content": [{"type": "text", "text": "yo"}]}]})";
  EXPECT_THAT(SpreadOver(".jsonl", chat + "\n" + chat, 9, 99),
              ElementsAre("^u:hi;a:yo;^u:hi;a:yo;"));
}

TEST(Windows, AreTheSameForEveryShapeOfAChat) {
  for (
      const char* record :
      {R"({"conversations": [{"from": "human", "value": "hi"}, {"from": "gpt", "value": "4"}]})",
       R"({"messages": [{"from": "Human ", "value": "hi"}, {"from": "bard", "value": "4"}]})",
       R"({"conversation": [{"role": "user", "content": "hi"}, {"role": "model", "content": "4"}]})",
       R"([{"role": "user", "content": "hi"}, {"role": "assistant", "content": "4"}])",
       R"({"id": ["]"], "instruction": "hi", "input": "", "output": "4"})",
       R"({"instruction": "hi", "context": null, "response": 4})",
       R"({"prompt": "hi", "completion": "4"})"}) {
    const std::string spread = absl::StrReplaceAll(record, {{", ", ",\r\n  "}});
    for (const std::string& file :
         {fmt::format("{0}\n{0},\n", record), fmt::format("[{0},{0}]", record),
          fmt::format("[\r\n{0},\r\n{0},\r\n]\r\n", spread), fmt::format("{0}\n{0}", spread),
          fmt::format("{0},\n{0},\n", record),
          fmt::format(R"({{"v": 1, "data": [{0}, {0}]}})", record)}) {
      for (const char* extension : {".json", ".jsonl", ""}) {
        EXPECT_THAT(SpreadOver(extension, file, 9, 99), ElementsAre("^u:hi;a:4;^u:hi;a:4;"))
            << file;
      }
    }
    EXPECT_THAT(SpreadOver(".json", spread, 9, 99), ElementsAre("^u:hi;a:4;"));
  }
}

TEST(Windows, HoldEveryPartOfAnAlpacaRecord) {
  const std::string record = R"({"system": "S", "history": [["a", "b"]], "instruction": "c",)"
                             R"( "input": "d", "output": "e"})";
  EXPECT_THAT(SpreadOver(".json", record, 9, 99), ElementsAre("^s:S;u:a;a:b;u:c\n\nd;a:e;"));
  ServedModel model = ByteModel(false);
  model.chat_template = absl::NotFoundError("");
  const TokenIds tokens = LeadingWindows(*CorpusOf(".json", record), model, {9, 99, 257})->front();
  EXPECT_EQ(std::string(tokens.begin(), tokens.end()), "S\n\na\n\nb\n\nc\n\nd\n\ne");
}

TEST(Windows, TellAnArrayFromTextInBrackets) {
  EXPECT_THAT(SpreadOver("", R"(["a\"],", "b\\"])", 9, 99), ElementsAre(R"(^a"],^b\)"));
  EXPECT_THAT(SpreadOver(".json", R"([{"conversations": []}, "ab"])", 9, 99), ElementsAre("^ab"));
  EXPECT_THAT(SpreadOver(".txt", "[1] A note.", 9, 99), ElementsAre("^[1] A note."));
}

// The words are their own numbers, so a window shows where it came from.
TEST(Windows, AreSpreadEvenlyOverALargeFileWithDocumentsOfAnyLength) {
  constexpr int kWords = 160'000;
  std::mt19937 random(0);
  for (const int longest : {0, 3, 500, 30'000, kWords * 100}) {
    std::string content = longest > 0 ? "\"" : "";
    for (int word = 0; word < kWords; ++word) {
      content += fmt::format(" é{:06}", word);
      if (longest > 0 && random() % longest == 0) content += "\"\n\"";
    }
    if (longest > 0) content += '"';
    if (longest == 500) content = "[" + absl::StrReplaceAll(content, {{"\n", ","}}) + "]";
    const auto windows = SpreadOver(longest > 0 ? ".jsonl" : ".txt", content, 16, 40);
    ASSERT_EQ(windows.size(), 16U) << longest;
    for (int index = 0; index < 16; ++index) {
      ASSERT_THAT(windows[index], testing::StartsWith("^ é"));
      EXPECT_EQ(windows[index].size(), 40U) << longest;
      const int word = std::stoi(windows[index].substr(4, 6));
      EXPECT_NEAR(word, index * (kWords / 16.0), longest == 30'000 ? kWords / 16 : kWords / 50);
    }
  }
}

TEST(Corpus, NamesWhatIsWrongAndWhere) {
  const auto error_of = [](const std::string& extension, const std::string& content) {
    return MessageOf(CorpusOf(extension, content).status());
  };
  EXPECT_THAT(error_of(".txt", ""), HasSubstr("has no text"));
  EXPECT_THAT(error_of(".txt", " \n\t"), HasSubstr("has no text"));
  EXPECT_THAT(error_of(".jsonl", "{\"text\": \"\"}\n\" \""), HasSubstr("has no text"));
  EXPECT_THAT(error_of(".txt", std::string("a\0b", 3)), HasSubstr("binary"));
  EXPECT_THAT(error_of(".txt", "a\nb\ncaf\xE9"), HasSubstr("line 3 is not valid UTF-8"));
  EXPECT_THAT(error_of(".jsonl", "\"a\"\n\n{\"text\": "), HasSubstr("line 3 is not a JSON"));
  EXPECT_THAT(error_of(".jsonl", std::string(100'000, '[')), HasSubstr("line 1 is not a JSON"));
  EXPECT_THAT(error_of(".jsonl", "\"a\"\n{\"body\": \"b\"}"), HasSubstr("line 2 has neither"));
  EXPECT_THAT(error_of(".jsonl", "{\"text\": 7}"), HasSubstr("line 1 is not usable: text"));
  EXPECT_THAT(error_of(".json", "[]"), HasSubstr("has no text"));
  EXPECT_THAT(error_of(".json", "[\"a\",\n\"b"), HasSubstr("cut short"));
  EXPECT_THAT(error_of(".json", "[\"a\",\n{\"body\": 1}]"),
              HasSubstr("line 2 (record 2) has neither"));
  EXPECT_THAT(error_of(".json", R"({"conversations": [{"from": "Bob", "value": ""}]})"),
              HasSubstr("conversations[0].from is 'bob'"));
  EXPECT_EQ(error_of(".txt", "{\"body\": \"b\"} is how it starts"), "");
}

TEST(Windows, RefuseWhatTheModelCannotRead) {
  ServedModel model = ByteModel(false);
  const auto error_of = [&](const std::string& content) {
    return MessageOf(LeadingWindows(*CorpusOf(".jsonl", content), model, {9, 9, 257}).status());
  };
  EXPECT_THAT(error_of(R"("a")"), HasSubstr("fewer than two tokens"));
  EXPECT_THAT(error_of(R"("a<|im_end|>")"), HasSubstr("'<|im_end|>' (id 257)"));
  const std::string chat =
      "\"a\"\n"
      R"({"messages": [{"role": "bot", "content": "b"}]})";
  EXPECT_THAT(error_of(chat), HasSubstr("line 2 is not usable: messages[0].role"));
  model.chat_template = absl::NotFoundError("");
  EXPECT_THAT(error_of(chat), HasSubstr("no chat template"));
}

}  // namespace
}  // namespace spillway
