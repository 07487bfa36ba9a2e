#include "engine/text/grammar/work_budget.h"

#include <gmock/gmock.h>

#include <string>

#include "engine/text/grammar/grammar.h"
#include "tests/unit/engine/text/grammar/toy_grammars.h"

namespace spillway {
namespace {

// Each limit makes another allocation throw. Returns the first outcome that is not the limit's.
absl::Status WithGrowingLimit(const std::function<void()>& work) {
  for (int64_t bytes = 0;; bytes += bytes / 256 + 8) {
    absl::Status status = WorkBudget(std::chrono::hours(1), bytes, {}).Call(work);
    if (MessageOf(status).find("memory limit") == std::string::npos) return status;
  }
}

// xgrammar finishes its log messages in destructors, where a throw would end the process.
TEST(WorkBudget, RunsOutSafelyDuringAWarningOrAnError) {
  EXPECT_TRUE(WithGrowingLimit([] { xgrammar::Grammar::FromRegex("a^b"); }).ok());
  const std::string malformed = std::string(100, 'a') + "(";
  EXPECT_THAT(MessageOf(WithGrowingLimit([&] { xgrammar::Grammar::FromRegex(malformed); })),
              testing::HasSubstr("cannot be enforced"));
}

TEST(SharedMasks, AreChargedForTheirEntriesToo) {
  ToyGrammars toy;
  constexpr int64_t kMasks = 100;
  const auto grammar = toy.compiler.Compile(RegexSpec("a{1,100}")).value();
  ASSERT_TRUE(After(grammar, std::string(kMasks, 'a')).complete);
  EXPECT_GT(grammar->vocabulary->compiler.GetCacheSizeBytes(), kMasks * 1024);
}

}  // namespace
}  // namespace spillway
