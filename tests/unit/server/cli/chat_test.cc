#include <gtest/gtest.h>
#include <unistd.h>

#include <array>

#include "server/cli/chat/chat_command.h"
#include "server/cli/chat/line_reader.h"

namespace spillway {
namespace {

std::string JoinContents(const Conversation& conversation) {
  std::string text;
  for (const ChatMessage& message : conversation.messages) text += message.content;
  return text;
}

// Each letter is a token.
std::string KeptWithin(size_t budget, const std::vector<ChatMessage>& messages) {
  Conversation conversation{messages};
  const auto count = [](const Conversation& turns) { return JoinContents(turns).size(); };
  EXPECT_TRUE(DropOldTurns(conversation, budget, count).ok());
  return JoinContents(conversation);
}

TEST(DropOldTurns, DropsWholeExchangesFromTheOldest) {
  std::vector<ChatMessage> messages = {
      {"user", "a"}, {"assistant", "A"}, {"user", "b"}, {"assistant", "B"}, {"user", "c"}};
  EXPECT_EQ(KeptWithin(5, messages), "aAbBc");
  EXPECT_EQ(KeptWithin(4, messages), "bBc");
  EXPECT_EQ(KeptWithin(0, messages), "c");
  messages.insert(messages.begin(), {"system", "S"});
  EXPECT_EQ(KeptWithin(5, messages), "SbBc");
  EXPECT_EQ(KeptWithin(0, messages), "Sc");
}

TEST(LineReader, KeepsAPartialLineWhenCancelled) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  const auto send = [&](std::string_view text) {
    EXPECT_EQ(write(ends[1], text.data(), text.size()), std::ssize(text));
  };
  const auto never = [] { return false; };
  LineReader reader(ends[0]);
  send("one\r\n\ntw");
  EXPECT_EQ(reader.Next(never), "one");
  EXPECT_EQ(reader.Next(never), "");
  EXPECT_EQ(reader.Next([polls = 0]() mutable { return ++polls > 1; }), std::nullopt);
  send("o");
  close(ends[1]);
  EXPECT_EQ(reader.Next(never), "two");
  EXPECT_EQ(reader.Next(never), std::nullopt);
  close(ends[0]);
}

}  // namespace
}  // namespace spillway
