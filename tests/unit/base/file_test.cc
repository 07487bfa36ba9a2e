#include "base/file.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <random>
#include <string>

namespace spillway {
namespace {

class FileTest : public testing::Test {
 protected:
  void SetUp() override { std::filesystem::create_directories(folder); }
  void TearDown() override { std::filesystem::remove_all(folder); }

  static std::string ContentOf(const std::filesystem::path& file) {
    std::string content;
    EXPECT_FALSE(ReadFile(file, 1 << 20, content));
    return content;
  }

  std::filesystem::path folder = testing::TempDir() + "spillway-file-" + std::to_string(getpid());
  std::filesystem::path path = folder / "file";
};

TEST_F(FileTest, ReadsBackWhatWasWrittenAtAnyOffset) {
  File file;
  ASSERT_FALSE(file.Open(path, O_RDWR | O_CREAT));
  std::mt19937 random(1);
  std::string expected;
  for (int round = 0; round < 50; ++round) {
    const size_t offset = random() % 10000;
    const std::string piece(1 + random() % 5000, static_cast<char>(random()));
    ASSERT_FALSE(file.Write(offset, piece.data(), piece.size()));
    expected.resize(std::max(expected.size(), offset + piece.size()));
    expected.replace(offset, piece.size(), piece);
  }
  EXPECT_EQ(file.size(), expected.size());
  EXPECT_EQ(ContentOf(path), expected);
  EXPECT_EQ(file.Read(1, expected.data(), expected.size()), kEndOfFile);
  ASSERT_FALSE(file.Resize(3));
  EXPECT_EQ(file.size(), 3U);
}

TEST_F(FileTest, WholeFilesMustBeRegularSmallEnoughAndNew) {
  std::string content;
  EXPECT_EQ(ReadFile(path, 9, content), std::errc::no_such_file_or_directory);
  EXPECT_EQ(ReadFile(folder, 9, content), kNotRegularFile);
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_EQ(ReadFile(folder / "pipe", 9, content), kNotRegularFile);
  ASSERT_FALSE(WriteNewFile(path, "first"));
  EXPECT_EQ(ReadFile(path, 4, content), std::errc::file_too_large);
  EXPECT_EQ(WriteNewFile(path, "second"), std::errc::file_exists);
  EXPECT_EQ(ContentOf(path), "first");
  EXPECT_EQ(ListFolder(folder).size(), 2U);
  EXPECT_TRUE(ListFolder(path).empty());
}

TEST_F(FileTest, ALockExcludesOthersUntilItsFileIsClosed) {
  File first;
  File second;
  ASSERT_FALSE(first.Open(path, O_RDWR | O_CREAT));
  ASSERT_FALSE(second.Open(path, O_RDWR));
  EXPECT_FALSE(first.TryLock());
  EXPECT_EQ(second.TryLock(), kLockedElsewhere);
  first.LockShared();
  EXPECT_EQ(second.TryLock(), kLockedElsewhere);
  first = File();
  EXPECT_FALSE(second.TryLock());
}

TEST_F(FileTest, RenamingMovesTheContentAndThePath) {
  File file;
  ASSERT_FALSE(WriteNewFile(path, "old"));
  ASSERT_FALSE(file.Open(folder / "partial", O_RDWR | O_CREAT));
  ASSERT_FALSE(file.Write(0, "new", 3));
  ASSERT_FALSE(file.SyncAndRename(path));
  EXPECT_EQ(ContentOf(path), "new");
  file.Remove();
  EXPECT_TRUE(ListFolder(folder).empty());
}

TEST_F(FileTest, AFileThatLostItsNameLeavesTheNewOwnerAlone) {
  File file;
  ASSERT_FALSE(file.Open(path, O_RDWR | O_CREAT));
  std::filesystem::remove(path);
  ASSERT_FALSE(WriteNewFile(path, "another's"));
  EXPECT_EQ(file.TryLock(), std::errc::no_such_file_or_directory);
  EXPECT_EQ(file.SyncAndRename(folder / "target"), std::errc::no_such_file_or_directory);
  file.Remove();
  EXPECT_EQ(ContentOf(path), "another's");
}

}  // namespace
}  // namespace spillway
