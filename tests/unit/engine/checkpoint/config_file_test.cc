#include "engine/checkpoint/config_file.h"

#include "tests/unit/support/checkpoint_fixtures.h"

namespace spillway {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

absl::StatusOr<ConfigFile> ParseConfigText(const std::string& text) {
  return ConfigFile::Read(TempFolder().Write("settings.json", text));
}

TEST(ConfigFile, ReadsWhatPythonAndEditorsWrite) {
  const auto config = ParseConfigText(
      "\xEF\xBB\xBF{\r\n\"limit\": Infinity, \"floor\": -Infinity, \"unset\": NaN,\r\n"
      R"("text": "NaN \"Infinity\\", "size": 4096.0, "one": 2, "many": [3, 4], "flag": 1})");
  ASSERT_EQ(Complaint(config), "OK");
  EXPECT_GT(config->Number("limit"), 1e300);
  EXPECT_LT(config->Number("floor").value(), -1e300);
  EXPECT_FALSE(config->Has("unset"));
  EXPECT_TRUE(config->IsNull("unset"));
  EXPECT_FALSE(config->IsNull("absent"));
  EXPECT_EQ(config->String("text"), R"(NaN "Infinity\)");
  EXPECT_EQ(config->Int("size", 1, 5000), 4096);
  EXPECT_THAT(config->Ints("one"), ElementsAre(2));
  EXPECT_THAT(config->Ints("many"), ElementsAre(3, 4));
  EXPECT_EQ(config->Bool("flag"), true);
  EXPECT_TRUE(config->status().ok());
}

TEST(ConfigFile, NamesTheFileAndKeyOfTheFirstWrongValue) {
  for (const std::string value : {"\"8\"", "1.5", "0", "1e30", "[8]", "{}", "true", "Infinity"}) {
    const auto config = ParseConfigText(R"({"other": 3, "outer": {"size": )" + value + "}}");
    EXPECT_EQ(config->Section("outer").Int("size", 1, 10), std::nullopt);
    EXPECT_EQ(config->String("other"), std::nullopt);
    EXPECT_THAT(MessageOf(config->status()), AllOf(HasSubstr("settings.json: outer.size is"),
                                                   HasSubstr("a whole number from 1 to 10")));
  }
}

TEST(ConfigFile, KeepsMessagesShort) {
  const auto config = ParseConfigText(R"({"size": ")" + std::string(100000, 'x') + "\"}");
  EXPECT_EQ(config->Number("size"), std::nullopt);
  EXPECT_THAT(MessageOf(config->status()),
              AllOf(HasSubstr("must be a number"), testing::SizeIs(testing::Lt(300))));
}

TEST(ConfigFile, RefusesWhatIsNoJsonObject) {
  const std::map<std::string, std::string> cases = {
      {"", "not valid JSON"},
      {"{\n\"a\": 1,\n}", "not valid JSON at line 3"},
      {"{\"a\": \"\\", "not valid JSON"},
      {"{\"a\": \"\xFF\"}", "not valid JSON"},
      {"[1]", "not a JSON object"},
      {"{\"a\": 1e999}", "too large"},
      {"\xFF\xFE{", "UTF-16"},
      {"{\"a\": " + std::string(1000000, '['), "nests deeper"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"}};
  for (const auto& [text, cause] : cases) {
    EXPECT_THAT(Complaint(ParseConfigText(text)),
                AllOf(HasSubstr("settings.json"), HasSubstr(cause)));
  }
}

}  // namespace
}  // namespace spillway
