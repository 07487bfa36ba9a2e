#include "engine/experts/disk/expert_file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <fstream>
#include <future>
#include <set>

#include "engine/experts/disk/partial_file.h"
#include "engine/experts/disk/uncached_io.h"
#include "engine/formats/block_types.h"
#include "tests/unit/engine/experts/tier_fixture.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;

class ExpertFileTest : public TierFixture {
 protected:
  // Loads, checks every record, and tells whether the source was read.
  bool LoadsByWriting() {
    const int reads = model_.reads();
    const auto tier = Load(model_, 4).value();
    EXPECT_EQ(tier->file(), path_);
    EXPECT_TRUE(ReadEverything(*tier, model_).ok());
    return model_.reads() > reads;
  }

  void FlipBit(size_t offset) const {
    std::fstream file(path_, std::ios::in | std::ios::out | std::ios::binary);
    const int byte = file.seekg(offset).get();
    file.seekp(offset).put(static_cast<char>(byte ^ 4));
  }

  // Of the same size and layout, but other weights.
  fs::path WriteOtherModel() { return Load({kLayers, kExperts, kSlices, 1}, 4).value()->file(); }

  const std::string origin_ = OriginOfExperts("org/toy", model_);
  const std::string name_ = ExpertFileNameFor(origin_);
  const fs::path path_ = folder_.path() / name_;
  const ExpertFileFormat format_{layout_, origin_};
};

TEST_F(ExpertFileTest, IsWrittenOnceAndReusedWithoutTheSource) {
  EXPECT_TRUE(LoadsByWriting());
  EXPECT_FALSE(LoadsByWriting());
  EXPECT_THAT(folder_.Names(), ElementsAre(testing::MatchesRegex("org-toy-[0-9a-f]{16}.experts")));
  std::string start(37, ' ');
  std::ifstream(path_).read(start.data(), 37);
  EXPECT_EQ(start, std::string("spillway experts\3\0\0\0\15\0\0\0org/toy\0toy 0", 37));
}

TEST_F(ExpertFileTest, FilesOfOlderVersionsAreRemovedAndThoseOfNewerOnesStay) {
  for (const char version : {'\1', '\4'}) {
    std::ofstream(folder_.path() / ExpertFileName(fmt::format("v{}", int{version}), "x"))
        << kExpertFileMagic << version << std::string("\0\0\0\1\0\0\0x", 8);
  }
  EXPECT_TRUE(LoadsByWriting());
  EXPECT_THAT(folder_.Names(), testing::UnorderedElementsAre(name_, ExpertFileName("v4", "x")));
}

TEST_F(ExpertFileTest, AnyModelNameStaysInsideTheFolder) {
  options_.file_folder /= "new/deeper";
  for (const std::string& name : {std::string("../../x"), std::string(), std::string(999, 'n')}) {
    options_.model_name = name;
    const fs::path file = Load(model_, 4).value()->file();
    EXPECT_EQ(file.parent_path(), options_.file_folder);
    EXPECT_FALSE(file.filename().string().starts_with("."));
  }
}

TEST_F(ExpertFileTest, AStaleCutOrForeignFileIsRewritten) {
  const size_t size = format_.file_bytes();
  const std::vector<std::function<void()>> damages = {
      [&] { fs::resize_file(path_, 0); },
      [&] { fs::resize_file(path_, size - 1); },
      [&] { fs::resize_file(path_, size + 4096); },
      [&] { std::ofstream(path_) << "something else"; },
      [&] { fs::rename(WriteOtherModel(), path_); },
      [&] { Load({kLayers, 2 * kExperts, 1}, 4).value(); },  // same name and size, other layout
      [&] { FlipBit(0); },
      [&] { FlipBit(kExpertFileMagic.size()); },  // the version
      [&] { FlipBit(size - 1); },                 // a record that is read at start-up
      [&] { ASSERT_TRUE(fs::remove(path_) && mkfifo(path_.c_str(), 0600) == 0); },
  };
  LoadsByWriting();
  for (size_t index = 0; index < damages.size(); ++index) {
    damages[index]();
    EXPECT_TRUE(LoadsByWriting()) << index;
    EXPECT_THAT(folder_.Names(), ElementsAre(name_));
  }
}

// Many of them have equal sizes, such as Q4_0 and IQ4_NL.
TEST(ExpertFileFormatTest, EveryBlockEncodingInEveryPlaceHasItsOwnHeader) {
  const TileEncoding affine;
  std::set<std::string> headers;
  for (const BlockType& type : kBlockTypes) {
    const TileEncoding block = TileEncodingOf(type.encoding);
    for (const ExpertFormat& format : {ExpertFormat{128, 128, 1, block, affine},
                                       {128, 128, 1, affine, block},
                                       {128, 128, 1, affine, affine, false, block}}) {
      const ExpertFileFormat file({1, 1, {format}, {0}}, "origin");
      EXPECT_TRUE(headers.insert(file.header()).second) << type.name;
    }
  }
}

TEST_F(ExpertFileTest, AFileThatChangesWhileServingFailsReadsAndIsWrittenAgain) {
  const size_t size = format_.file_bytes();
  const fs::path other = WriteOtherModel();
  const std::vector<std::function<void()>> damages = {
      [&] { fs::resize_file(path_, size / 2 + 1); },
      [&] { fs::resize_file(path_, 0), fs::resize_file(path_, size); },
      [&] { fs::copy_file(other, path_, fs::copy_options::overwrite_existing); },
      [&] { FlipBit(format_.OffsetOf(2) + 1234); },
  };
  for (const auto& damage : damages) {
    const int reads = model_.reads();
    const auto tier = Load(model_, 4).value();
    EXPECT_GT(model_.reads(), reads);
    damage();
    EXPECT_THAT(MessageOf(ReadEverything(*tier, model_)), HasSubstr("restart to write it again"));
  }
}

TEST_F(ExpertFileTest, AFileThatIsReplacedOrRemovedWhileServingStillReads) {
  const auto tier = Load(model_, 4).value();
  fs::rename(WriteOtherModel(), path_);
  EXPECT_TRUE(ReadEverything(*tier, model_).ok());
  fs::remove(path_);
  EXPECT_TRUE(ReadEverything(*tier, model_).ok());
}

TEST_F(ExpertFileTest, AKilledWriterLeavesNoLockAndItsFileIsRemoved) {
  const auto die_while_writing = [&] {
    ToyExperts doomed(kLayers, kExperts, kSlices, 1);
    doomed.before_read = [](int earlier) {
      if (earlier == 6) raise(SIGKILL);
      return absl::OkStatus();
    };
    Load(doomed, 4).IgnoreError();
  };
  EXPECT_EXIT(die_while_writing(), testing::KilledBySignal(SIGKILL), "");
  EXPECT_THAT(folder_.Names(), ElementsAre(testing::EndsWith(".partial")));
  EXPECT_TRUE(LoadsByWriting());
  EXPECT_THAT(folder_.Names(), ElementsAre(name_));
}

TEST_F(ExpertFileTest, ASecondLoadWaitsForTheFirstAndUsesItsFile) {
  std::promise<void> writing;
  std::promise<void> waiting;
  ToyExperts first(kLayers, kExperts, kSlices);
  first.before_read = [&](int earlier) {
    if (earlier == 0) writing.set_value(), waiting.get_future().wait();
    return absl::OkStatus();
  };
  options_.tell_user = [&](const std::string& news) {
    if (news.starts_with("waiting")) waiting.set_value();
  };
  auto first_load = std::async(std::launch::async, [&] { return Load(first, 4).status(); });
  writing.get_future().wait();
  EXPECT_FALSE(LoadsByWriting());
  EXPECT_TRUE(first_load.get().ok());
  EXPECT_THAT(folder_.Names(), ElementsAre(name_));
}

TEST_F(ExpertFileTest, AStalledWriterIsReportedAndLeftAlone) {
  const auto other = PartialFile::Lock(path_, options_).value();
  options_.stall_timeout = std::chrono::milliseconds(100);
  EXPECT_THAT(MessageOf(Load(model_, 4).status()), HasSubstr("another process holds"));
  EXPECT_THAT(folder_.Names(), ElementsAre(name_ + ".partial"));
}

TEST_F(ExpertFileTest, TooLittleSpaceIsRefusedBeforeAnythingIsRead) {
  ExpertLayout huge = layout_;
  huge.experts = 1024;
  for (ExpertFormat& format : huge.formats) format.hidden_size = format.width = 1 << 18;
  const absl::Status status = ExpertFile::OpenOrWrite(model_, huge, options_, 1).status();
  EXPECT_THAT(MessageOf(status), testing::ContainsRegex("need .* free; .*--expert-folder"));
  EXPECT_EQ(model_.reads(), 0);
  EXPECT_THAT(folder_.Names(), testing::IsEmpty());
}

TEST_F(ExpertFileTest, AWriteThatFailsHalfWayLeavesNothing) {
  const auto load_on_failing_disk = [&] {
    std::signal(SIGXFSZ, SIG_IGN);
    model_.before_read = [](int earlier) {
      const rlimit limit = {4096, 4096};
      if (earlier == 3) setrlimit(RLIMIT_FSIZE, &limit);
      return absl::OkStatus();
    };
    fmt::print(stderr, "{}\n", MessageOf(Load(model_, 4).status()));
    _exit(0);
  };
  EXPECT_EXIT(load_on_failing_disk(), testing::ExitedWithCode(0), "cannot write .*--expert-folder");
  EXPECT_THAT(folder_.Names(), testing::IsEmpty());
}

TEST_F(ExpertFileTest, AnUnusableFolderNamesTheRemedies) {
  std::ofstream(folder_.path() / "file") << "in the way";
  for (const fs::path& folder : {folder_.path() / "file" / "inside", fs::path()}) {
    options_.file_folder = folder;
    EXPECT_THAT(MessageOf(Load(model_, 4).status()),
                testing::ContainsRegex("--expert-folder.*--host-memory"));
  }
}

// Direct transfers refuse this alignment, as some file systems refuse any.
TEST_F(ExpertFileTest, FallsBackToThePageCacheWhereDirectTransfersFail) {
  File file;
  ASSERT_FALSE(OpenUncached(path_, O_RDWR | O_CREAT, file));
  const std::vector written(77, std::byte{5});
  ASSERT_FALSE(WriteUncached(file, 3, written));
  std::vector<std::byte> read(77);
  ASSERT_FALSE(ReadUncached(file, 3, read));
  EXPECT_EQ(read, written);
  EXPECT_EQ(ReadUncached(file, 4, read), kEndOfFile);
}

}  // namespace
}  // namespace spillway
