// The parsers of tool calls whose arguments are JSON: the Hermes, Llama and Mistral styles.

#include <algorithm>
#include <optional>
#include <utility>

#include "engine/text/json_strings.h"
#include "engine/text/reply/tool_calls/tool_call_parser.h"

namespace spillway {
namespace {

// Tests whether the text after a backslash is a JSON escape. The "\u" in "C:\users" is not.
TextMatch MatchJsonEscape(std::string_view text) {
  if (!text.starts_with('u')) {
    return text.substr(0, 1).find_first_of("\"\\/bfnrt") == 0 ? TextMatch::kFull : TextMatch::kNone;
  }
  const std::string_view digits = text.substr(1, 4);
  if (digits.find_first_not_of("0123456789abcdefABCDEF") != std::string_view::npos) {
    return TextMatch::kNone;
  }
  return digits.size() == 4 ? TextMatch::kFull : TextMatch::kPartial;
}

// Copies one JSON value as it streams. It tracks only strings and brackets, and corrects the
// mistakes that models make inside strings: raw control characters and unknown escapes.
class JsonCopier {
 public:
  enum class Result : uint8_t {
    kIncomplete,
    kComplete,
    kBroken,  // a tag came before the end of the value, and has not been consumed
  };

  // The cursor starts at the value's first byte. After kComplete, the next call starts a new value.
  Result Copy(TextCursor& cursor, std::string& json);

 private:
  bool CopyString(TextCursor& cursor, std::string& json);  // true once past the closing quote

  size_t depth_ = 0;
  bool in_string_ = false;
};

JsonCopier::Result JsonCopier::Copy(TextCursor& cursor, std::string& json) {
  while (!cursor.empty()) {
    if (in_string_) {
      if (!CopyString(cursor, json)) break;
      if (depth_ == 0) return Result::kComplete;
      continue;
    }
    const char byte = cursor.next();
    if (byte == '<') return Result::kBroken;
    const bool closes = byte == '}' || byte == ']';
    if (depth_ == 0 && (closes || byte == ',')) return Result::kComplete;  // a number or a word
    json += cursor.Take(1);
    if (byte == '"') in_string_ = true;
    if (byte == '{' || byte == '[') ++depth_;
    if (closes && --depth_ == 0) return Result::kComplete;
  }
  return Result::kIncomplete;
}

bool JsonCopier::CopyString(TextCursor& cursor, std::string& json) {
  while (true) {
    AppendJsonEscaped(cursor.TakeUntil("\"\\"), json);
    if (cursor.empty()) return false;
    if (cursor.next() == '"') break;
    if (cursor.rest().size() < 2) return false;
    const char escaped = cursor.rest()[1];
    const TextMatch known = MatchJsonEscape(cursor.rest().substr(1));
    if (known == TextMatch::kPartial) return false;
    if (known == TextMatch::kFull) {
      json += cursor.Take(2);
    } else {
      cursor.Take(1);
      if (escaped != '\'') json += "\\\\";
    }
  }
  json += cursor.Take(1);
  in_string_ = false;
  return true;
}

// The base of the parsers that pass JSON arguments on as they stream.
class JsonArgumentsParser : public ToolCallParser {
 public:
  void Finish(TextCursor& cursor, ReplyParts& parts) final {
    if (copying_) AppendToParts(ReplyPart::Kind::kArguments, cursor.Take(), parts);
  }

 protected:
  JsonCopier::Result CopyArguments(TextCursor& cursor, ReplyParts& parts) {
    std::string json;
    const JsonCopier::Result result = copier_.Copy(cursor, json);
    AppendToParts(ReplyPart::Kind::kArguments, json, parts);
    if (result == JsonCopier::Result::kComplete)
      parts.push_back({.kind = ReplyPart::Kind::kCallEnd});
    copying_ = result == JsonCopier::Result::kIncomplete;
    return result;
  }

 private:
  JsonCopier copier_;
  bool copying_ = false;
};

class JsonCallParser final : public JsonArgumentsParser {
 public:
  JsonCallParser(const CallableTools& tools, bool marked) : tools_(tools), marked_(marked) {}

  bool Read(TextCursor& cursor, ReplyParts& parts) override {
    while (state_ != State::kDone) {
      const State next = Step(cursor, parts);
      if (next == state_) return false;
      state_ = next;
    }
    return true;
  }

  [[nodiscard]] bool is_exact() const override { return started() && closed_ && !has_unknown_key_; }

 private:
  enum class State : uint8_t {
    kBeforeKey,
    kKey,
    kColon,
    kBeforeValue,
    kValue,
    kArguments,
    kDone,
  };

  State Step(TextCursor& cursor, ReplyParts& parts) {
    if (state_ == State::kKey) return After(copier_.Copy(cursor, key_), State::kColon);
    if (state_ == State::kArguments) return After(CopyArguments(cursor, parts), State::kBeforeKey);
    if (state_ == State::kValue) {
      const JsonCopier::Result result = copier_.Copy(cursor, value_);
      const bool usable = result == JsonCopier::Result::kComplete && TakeMember(parts);
      return After(result, usable ? State::kBeforeKey : State::kDone);
    }
    // Qwen2.5's instructions once had doubled braces, and its models sometimes write them.
    if (marked_ && key_.empty()) cursor.TakeWhile(" \t\r\n,{");
    cursor.TakeWhile(state_ == State::kBeforeKey ? " \t\r\n," : kJsonSpace);
    if (cursor.empty()) return state_;
    if (state_ == State::kColon) {
      return cursor.Skip(":") == TextMatch::kFull ? State::kBeforeValue : State::kDone;
    }
    return state_ == State::kBeforeKey ? StartKey(cursor, parts) : StartValue(cursor, parts);
  }

  [[nodiscard]] State After(JsonCopier::Result result, State if_complete) const {
    if (result == JsonCopier::Result::kIncomplete) return state_;
    return result == JsonCopier::Result::kComplete ? if_complete : State::kDone;
  }

  State StartKey(TextCursor& cursor, ReplyParts& parts) {
    key_.clear();
    if (cursor.next() == '"') return State::kKey;
    closed_ = cursor.Skip("}") == TextMatch::kFull;
    if (closed_ && marked_ && !started() && !name_.empty()) AddWholeCall("{}", parts);
    return State::kDone;
  }

  State StartValue(const TextCursor& cursor, ReplyParts& parts) {
    value_.clear();
    if (started() || name_.empty() || !AtArguments() || cursor.next() != '{') return State::kValue;
    StartCall(name_, parts);
    return State::kArguments;
  }

  // Returns false if the member shows that the object is not a call.
  bool TakeMember(ReplyParts& parts) {
    if (key_ != R"("name")" && !AtArguments()) {
      has_unknown_key_ = has_unknown_key_ || (key_ != R"("type")" && key_ != R"("id")");
      return started() || marked_ || !has_unknown_key_;
    }
    if (started()) return true;
    // Some models write the arguments as a string that holds the object.
    std::string text = UnquoteJson(value_).value_or(value_);
    if (AtArguments()) {
      if (text.empty() || text.starts_with("null")) text = "{}";
      if (!text.starts_with('{') || !IsJson(text)) return false;
      arguments_ = std::move(text);
    } else {
      if (!tools_.contains(text)) return false;
      name_ = std::move(text);
    }
    if (!name_.empty() && arguments_) AddWholeCall(*arguments_, parts);
    return true;
  }

  void AddWholeCall(std::string_view arguments, ReplyParts& parts) {
    StartCall(name_, parts);
    AppendToParts(ReplyPart::Kind::kArguments, arguments, parts);
    parts.push_back({.kind = ReplyPart::Kind::kCallEnd});
  }

  [[nodiscard]] bool AtArguments() const {
    return key_ == R"("arguments")" || key_ == R"("parameters")";
  }

  const CallableTools& tools_;
  bool marked_;
  bool closed_ = false;
  bool has_unknown_key_ = false;
  State state_ = State::kBeforeKey;
  JsonCopier copier_;
  std::string key_;  // with its quotes
  std::string value_;
  std::string name_;
  std::optional<std::string> arguments_;  // set if they could not be streamed
};

class NamedCallParser final : public JsonArgumentsParser {
 public:
  explicit NamedCallParser(const CallableTools& tools) : tools_(tools) {}

  bool Read(TextCursor& cursor, ReplyParts& parts) override {
    if (!named_) {
      name_ += cursor.TakeWhile(kToolNameBytes);
      if (cursor.empty()) return false;
      if (!tools_.contains(name_)) return true;
      named_ = true;
    }
    while (!started()) {
      // The model's own call id is skipped, because the server assigns one.
      if (in_id_) cursor.TakeWhile(kToolNameBytes);
      if (cursor.empty()) return false;
      in_id_ = false;
      cursor.TakeWhile(kJsonSpace);
      const TextMatch id = cursor.Skip("[CALL_ID]");
      in_id_ = id == TextMatch::kFull;
      const TextMatch marker = in_id_ ? id : std::max(id, cursor.Skip("[ARGS]"));
      if (marker == TextMatch::kPartial) return false;
      if (marker == TextMatch::kFull) continue;
      if (cursor.next() != '{') return true;
      StartCall(name_, parts);
    }
    return CopyArguments(cursor, parts) != JsonCopier::Result::kIncomplete;
  }

 private:
  const CallableTools& tools_;
  std::string name_;
  bool named_ = false;
  bool in_id_ = false;
};

}  // namespace

std::unique_ptr<ToolCallParser> NewJsonCallParser(const CallableTools& tools, bool marked) {
  return std::make_unique<JsonCallParser>(tools, marked);
}

std::unique_ptr<ToolCallParser> NewNamedCallParser(const CallableTools& tools) {
  return std::make_unique<NamedCallParser>(tools);
}

}  // namespace spillway
