#include "server/cli/flag_values.h"

#include <gtest/gtest.h>

#include "base/sizes.h"
#include "server/cli/serve/serve_command.h"

namespace spillway {
namespace {

TEST(ParseByteSize, ReadsBinaryAndDecimalUnits) {
  const std::vector<std::pair<std::string, size_t>> cases = {
      {"4096", 4096},         {"7B", 7},
      {"512KiB", 524'288},    {"1.5MiB", 1'572'864},
      {"2 mib", 2'097'152},   {"8GiB", 8'589'934'592},
      {"1G", 1'073'741'824},  {"1Gi", 1'073'741'824},
      {"8GB", 8'000'000'000}, {"1TiB", 1'099'511'627'776}};
  for (const auto& [text, bytes] : cases) EXPECT_EQ(ParseByteSize(text).value_or(0), bytes) << text;
}

TEST(ParseByteSize, RefusesAllElse) {
  for (const char* text : {"", "GiB", "0", "0.5", "-1GiB", "-1", "1e3", "nan", "inf", "infGiB",
                           "8 gigs", "8GiBs", "1,5GiB", "99999999999TiB"}) {
    EXPECT_FALSE(ParseByteSize(text).ok()) << text;
  }
}

TEST(ParseByteSizeOrZero, AddsOnlyZero) {
  for (const char* text : {"0", "0B", "0 GiB"}) EXPECT_EQ(ParseByteSizeOrZero(text).value_or(1), 0);
  EXPECT_EQ(ParseByteSizeOrZero("0.5KiB").value_or(0), 512);
  for (const char* text : {"", "0x", "0.5", "-1"}) EXPECT_FALSE(ParseByteSizeOrZero(text).ok());
}

// Errors quote the budget that a model needs, for the user to paste.
TEST(ParseByteSize, GivesAtLeastWhatWasFormatted) {
  for (size_t bytes = 1; bytes < 1000 * kGiB; bytes = bytes * 3 + 1) {
    EXPECT_GE(ParseByteSize(FormatBytes(bytes)).value_or(0), bytes) << FormatBytes(bytes);
  }
}

TEST(ParseTokenCount, CountsInPowersOf1024) {
  const auto parse = [](const char* text) { return ParseTokenCount(text, 2, 1 << 20).value_or(0); };
  EXPECT_EQ(parse("1000"), 1000);
  EXPECT_EQ(parse("32k"), 32768);
  EXPECT_EQ(parse("1.5K"), 1536);
  EXPECT_EQ(parse("1M"), 1 << 20);
  for (const char* text : {"", "k", "1", "-4k", "2.5", "0.1k", "2M", "1g", "4kb", "1e3", "nan"}) {
    EXPECT_EQ(parse(text), 0) << text;
  }
}

TEST(ParseDeviceChoice, ReadsKindAndIndex) {
  EXPECT_EQ(ParseDeviceChoice("auto")->kind, DeviceChoice::Kind::kAuto);
  EXPECT_EQ(ParseDeviceChoice("cpu")->kind, DeviceChoice::Kind::kCpu);
  EXPECT_EQ(ParseDeviceChoice("cuda")->kind, DeviceChoice::Kind::kCuda);
  EXPECT_EQ(ParseDeviceChoice("cuda:12")->index, 12);
  for (const char* text : {"", "gpu", "cuda:", "cuda:-1", "cuda:1x", "cuda:99999999999", "cpu:0"}) {
    EXPECT_FALSE(ParseDeviceChoice(text).ok()) << text;
  }
}

TEST(LocalAddress, CanBePastedIntoAUrl) {
  EXPECT_EQ(LocalAddress("localhost", 80), "localhost:80");
  EXPECT_EQ(LocalAddress("0.0.0.0", 80), "127.0.0.1:80");
  EXPECT_EQ(LocalAddress("::", 80), "[::1]:80");
}

}  // namespace
}  // namespace spillway
