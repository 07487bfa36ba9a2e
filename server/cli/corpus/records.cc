#include "server/cli/corpus/records.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <utility>

#include "absl/strings/ascii.h"
#include "base/message_text.h"
#include "server/api/fields.h"
#include "server/api/openai/read_conversation.h"
#include "server/service/errors.h"

namespace spillway {
namespace {

constexpr std::array<const char*, 3> kTurnListKeys = {"messages", "conversations", "conversation"};
constexpr std::array<const char*, 3> kInstructionKeys = {"instruction", "prompt", "question"};
constexpr std::array<const char*, 2> kInputKeys = {"input", "context"};
constexpr std::array<const char*, 4> kAnswerKeys = {"output", "response", "completion", "answer"};

// ShareGPT keeps calls and their results as text, so they stay the text of whoever's turn it is.
constexpr auto kShareGptRoles = std::to_array<std::pair<std::string_view, const char*>>({
    {"system", "system"},
    {"human", "user"},
    {"user", "user"},
    {"observation", "user"},
    {"tool", "user"},
    {"function_response", "user"},
    {"gpt", "assistant"},
    {"assistant", "assistant"},
    {"chatgpt", "assistant"},
    {"bing", "assistant"},
    {"bard", "assistant"},
    {"model", "assistant"},
    {"function_call", "assistant"},
});

// Returns null if the record has none of them.
const char* FirstKeyOf(const Fields& record, std::span<const char* const> keys) {
  const auto found = std::ranges::find_if(keys, [&](const char* key) { return record.Has(key); });
  return found == keys.end() ? nullptr : *found;
}

// Tables that were saved as JSON have numbers where an answer is one.
std::string TextUnder(const Fields& record, const char* key) {
  if (key == nullptr) return "";
  const OrderedJson& value = record.Value(key);
  return value.is_number() ? value.dump() : record.String(key).value_or("");
}

Conversation StartChat(const Fields& record) {
  Conversation chat;
  const std::string system = TextUnder(record, record.Has("system") ? "system" : "system_prompt");
  if (!system.empty()) chat.messages.push_back({"system", system});
  return chat;
}

Conversation ReadShareGpt(const Fields& record, const char* key) {
  Conversation chat = StartChat(record);
  for (const Fields& turn : record.Objects(key)) {
    const char* speaker_key = turn.Has("role") ? "role" : "from";
    std::string speaker = absl::AsciiStrToLower(turn.RequiredString(speaker_key));
    absl::StripAsciiWhitespace(&speaker);
    const auto role =
        std::ranges::find_if(kShareGptRoles, [&](const auto& row) { return row.first == speaker; });
    if (role == kShareGptRoles.end()) {
      turn.Reject(speaker_key, fmt::format("is {}; use system, human or gpt", Printable(speaker)));
      break;
    }
    chat.messages.push_back(
        {role->second, ReadContent(turn, turn.Has("content") ? "content" : "value", true)});
  }
  return chat;
}

Conversation ReadAlpaca(const Fields& record, const char* instruction_key) {
  Conversation chat = StartChat(record);
  const auto is_pairs = [](const OrderedJson& list) {
    return list.is_array() && std::all_of(list.begin(), list.end(), [](const OrderedJson& pair) {
             return pair.is_array() && pair.size() == 2 && pair[0].is_string() &&
                    pair[1].is_string();
           });
  };
  if (const OrderedJson* earlier = record.Expect("history", is_pairs, "pairs of strings")) {
    for (const OrderedJson& pair : *earlier) {
      chat.messages.push_back({"user", pair[0].get<std::string>()});
      chat.messages.push_back({"assistant", pair[1].get<std::string>()});
    }
  }
  std::string question = TextUnder(record, instruction_key);
  const std::string input = TextUnder(record, FirstKeyOf(record, kInputKeys));
  question += (question.empty() || input.empty() ? "" : "\n\n") + input;
  chat.messages.push_back({"user", question});
  if (const char* key = FirstKeyOf(record, kAnswerKeys)) {
    chat.messages.push_back({"assistant", TextUnder(record, key)});
  }
  return chat;
}

absl::StatusOr<Document> ReadObjectRecord(const Fields& record) {
  if (record.Has("text")) return Document(record.RequiredString("text"));
  if (const char* key = FirstKeyOf(record, kTurnListKeys)) {
    const OrderedJson& turns = record.Value(key);
    if (turns.is_array() && turns.empty()) return Document(std::string());
    const bool is_openai =
        key == kTurnListKeys.front() && !(turns.is_array() && Fields(turns[0]).Has("from"));
    Conversation chat = is_openai ? ReadConversation(record) : ReadShareGpt(record, key);
    chat.add_generation_prompt = false;
    return Document(std::move(chat));
  }
  if (const char* key = FirstKeyOf(record, kInstructionKeys)) {
    Conversation chat = ReadAlpaca(record, key);
    chat.add_generation_prompt = false;
    return Document(AlpacaRecord{std::move(chat)});
  }
  return InvalidArgument(
      R"(has neither "text", "messages", "conversations" nor "instruction"; its keys are [{}])",
      ListExamples(record.Keys()));
}

}  // namespace

bool IsRecordKey(std::string_view key) {
  return key == "text" || std::ranges::count(kTurnListKeys, key) > 0 ||
         std::ranges::count(kInstructionKeys, key) > 0;
}

bool IsTurn(const OrderedJson& value) {
  const Fields turn(value);
  return (turn.Has("role") && turn.Has("content")) || (turn.Has("from") && turn.Has("value"));
}

bool LooksLikeRecord(const OrderedJson& value) {
  if (value.is_array()) return !value.empty() && IsTurn(value[0]);
  return std::ranges::any_of(Fields(value).Keys(), IsRecordKey);
}

absl::StatusOr<Document> ReadDocument(const OrderedJson& record) {
  if (record.is_string()) return Document(record.get<std::string>());
  if (record.is_array() && LooksLikeRecord(record)) {
    OrderedJson chat = OrderedJson::object();
    chat["messages"] = record;
    return ReadDocument(chat);
  }
  if (!record.is_object()) {
    return InvalidArgument(
        "is not a JSON object or string, or is cut short; correct it, or name plain text .txt");
  }
  std::optional<Fields::Fault> fault;
  absl::StatusOr<Document> document = ReadObjectRecord(Fields(record, &fault));
  if (fault) return InvalidArgument("is not usable: {}", MessageOf(Fields::ToStatus(fault)));
  return document;
}

}  // namespace spillway
