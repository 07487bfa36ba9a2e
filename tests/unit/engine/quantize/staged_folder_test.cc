#include "engine/quantize/output/folder/staged_folder.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "engine/checkpoint/weights_names.h"
#include "tests/unit/support/checkpoint_fixtures.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

class Staging : public testing::Test {
 protected:
  void TearDown() override { fs::current_path(working_directory_); }

  [[nodiscard]] fs::path At(const std::string& name) const { return root_.path() / name; }

  [[nodiscard]] std::vector<std::string> NamesAt(const std::string& name) const {
    std::vector<std::string> names;
    for (const auto& entry : fs::directory_iterator(At(name))) {
      names.push_back(entry.path().filename());
    }
    std::ranges::sort(names);
    return names;
  }

  void MakeOldModel(const std::string& name) const {
    fs::create_directories(At(name) / "inner");
    root_.Write(name + "/config.json", R"({"model_type": "old"})");
    root_.Write(name + "/pytorch_model.bin", "old");
  }

  // Lays the files out as CheckpointWriter leaves them.
  static std::unique_ptr<StagedFolder> Filled(const OutputTarget& target) {
    std::unique_ptr<StagedFolder> staged = StagedFolder::Create(target, 1000, {}).value();
    fs::create_directory(staged->path() / kUnverifiedFolder);
    std::ofstream(staged->path() / kUnverifiedFolder / "config.json") << R"({"model_type": "new"})";
    std::ofstream(staged->path() / "model.safetensors") << "new";
    return staged;
  }

  void ExpectResultAt(const std::string& name) const {
    EXPECT_THAT(NamesAt(name), ElementsAre("config.json", "model.safetensors")) << name;
    EXPECT_THAT(root_.Read(name + "/config.json"), HasSubstr("new"));
  }

  [[nodiscard]] std::string Refusal(const fs::path& target, const fs::path& source = {}) const {
    return Complaint(StagedFolder::Create({target, true}, 0, {&source, 1}));
  }

  const fs::path working_directory_ = fs::current_path();
  const TempFolder root_;
};

TEST_F(Staging, TakesAnySpellingOfANewOrEmptyFolder) {
  fs::current_path(At(""));
  fs::create_directory("empty");
  fs::permissions("empty", fs::perms::owner_all);
  fs::create_directory("linked");
  fs::create_directory_symlink("linked", "link");
  fs::create_directory_symlink("later/on", "dangling");
  const std::map<std::string, std::string> places = {
      {"plain", "plain"}, {"slash//", "slash"}, {"a/b/c/.", "a/b/c"},    {"x/../y", "y"},
      {"empty", "empty"}, {"link/", "linked"},  {"dangling", "later/on"}};
  for (const auto& [given, place] : places) {
    ASSERT_EQ(MessageOf(CheckTarget({given})), "");
    ASSERT_EQ(MessageOf(Filled({given})->Commit()), "");
    ExpectResultAt(place);
  }
  EXPECT_THAT(NamesAt(""), ElementsAre("a", "dangling", "empty", "later", "link", "linked", "plain",
                                       "slash", "y"));
  EXPECT_TRUE(fs::is_symlink("link"));
  EXPECT_EQ(fs::status("empty").permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status("plain").permissions(), fs::status("a").permissions());
}

TEST_F(Staging, FillsTheWorkingDirectoryInPlace) {
  fs::create_directory(At("here"));
  fs::current_path(At("here"));
  ASSERT_EQ(MessageOf(Filled({"."})->Commit()), "");
  ExpectResultAt("here");
  EXPECT_TRUE(fs::exists("config.json")) << "the process is not left in a removed folder";
}

TEST_F(Staging, LeavesNothingWithoutACommit) {
  EXPECT_TRUE(CheckTarget({At("a/b/c")}).ok());
  Filled({At("a/b/c")}).reset();
  EXPECT_THAT(Complaint(StagedFolder::Create({At("a/b")}, size_t{1} << 62, {})),
              HasSubstr("free some"));
  EXPECT_THAT(NamesAt(""), IsEmpty());
}

TEST_F(Staging, ReplacesAModelOnlyIfAskedAndOnlyAtTheEnd) {
  MakeOldModel("out");
  EXPECT_THAT(MessageOf(CheckTarget({At("out")})), HasSubstr("--overwrite"));
  Filled({At("out"), true}).reset();
  const auto staged = Filled({At("out"), true});
  EXPECT_THAT(NamesAt("out"), ElementsAre("config.json", "inner", "pytorch_model.bin"));
  ASSERT_EQ(MessageOf(staged->Commit()), "");
  EXPECT_THAT(NamesAt("out"), ElementsAre("config.json", "inner", "model.safetensors"));
  EXPECT_THAT(root_.Read("out/config.json"), HasSubstr("new"));
  EXPECT_THAT(NamesAt(""), ElementsAre("out"));
}

TEST_F(Staging, PutsTheOldModelBackIfTheNewOneCannotMoveIn) {
  MakeOldModel("out");
  fs::create_directories(At("out/model.safetensors/mine"));
  EXPECT_THAT(MessageOf(Filled({At("out"), true})->Commit()), HasSubstr("was left alone"));
  EXPECT_THAT(NamesAt("out"),
              ElementsAre("config.json", "inner", "model.safetensors", "pytorch_model.bin"));
  EXPECT_THAT(root_.Read("out/config.json"), HasSubstr("old"));
}

TEST_F(Staging, NeverReplacesWhatItShouldNot) {
  MakeOldModel("model");
  fs::create_directory_symlink("model", At("alias"));
  fs::create_directory(At("links"));
  fs::create_symlink(At("model/pytorch_model.bin"), At("links/model.safetensors"));
  for (const char* source :
       {"model", "alias/", "model/inner", "model/pytorch_model.bin", "links"}) {
    EXPECT_THAT(Refusal(At("model"), At(source)), HasSubstr("is an input")) << source;
  }
  EXPECT_EQ(Refusal(At("model/inner"), At("model")), "OK");

  root_.Write("config.json", R"({"editor": "settings"})");
  root_.Write("data.bin", "");
  EXPECT_THAT(Refusal(At("")), HasSubstr("not a model folder"));
  EXPECT_THAT(Refusal(At("data.bin")), HasSubstr("data.bin is not a folder"));
  EXPECT_THAT(Refusal(At("data.bin/out")), HasSubstr("data.bin is not a folder"));
  EXPECT_THAT(Refusal(""), HasSubstr("--out is empty"));
  EXPECT_THAT(Refusal(At(std::string(300, 'x'))), HasSubstr("too long"));
  fs::create_symlink("loop", At("loop"));
  EXPECT_THAT(Refusal(At("loop")), HasSubstr("symbolic links"));
}

TEST_F(Staging, KeepsBothIfTheTargetAppearsMeanwhile) {
  for (const bool existed : {false, true}) {
    fs::remove_all(At("work"));
    if (existed) MakeOldModel("work/out");
    auto staged = Filled({At("work/out"), true});
    if (existed) fs::rename(At("work/out"), At("moved"));
    MakeOldModel("work/out");
    const std::string message = MessageOf(staged->Commit());
    staged.reset();
    EXPECT_EQ(root_.Read("work/out/pytorch_model.bin"), "old");
    ASSERT_THAT(NamesAt("work"), SizeIs(2));
    EXPECT_THAT(message, testing::EndsWith(NamesAt("work")[1]));
    ExpectResultAt("work/" + NamesAt("work")[1]);
  }
}

TEST_F(Staging, RemovesWorkFoldersOfDeadProcessesOnly) {
  const auto living = Filled({At("out")});
  const pid_t child = fork();
  if (child == 0) {
    const auto doomed = Filled({At("out")});
    raise(SIGKILL);
  }
  ASSERT_EQ(waitpid(child, nullptr, 0), child);
  ASSERT_THAT(NamesAt(""), SizeIs(2));
  for (const auto& entry : fs::recursive_directory_iterator(At(""))) {
    if (entry.path().filename() != "model.safetensors") continue;
    EXPECT_FALSE(fs::exists(entry.path().parent_path() / "config.json"));
  }
  ASSERT_TRUE(Filled({At("other")})->Commit().ok());
  ASSERT_TRUE(living->Commit().ok());
  EXPECT_THAT(NamesAt(""), ElementsAre("other", "out"));
  ExpectResultAt("out");
}

}  // namespace
}  // namespace spillway
