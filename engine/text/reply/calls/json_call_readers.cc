#include <algorithm>
#include <optional>
#include <utility>

#include "engine/text/reply/calls/call_reader.h"
#include "engine/text/reply/calls/json_text.h"

namespace spillway {
namespace {

// A call whose arguments are JSON, and can be passed on as they come.
class CopyingCallReader : public CallReader {
 public:
  void Finish(TextCursor& cursor, ReplyParts& parts) final {
    if (copying_) ExtendParts(ReplyPart::Kind::kArguments, cursor.Take(), parts);
  }

 protected:
  JsonCopier::Result CopyArguments(TextCursor& cursor, ReplyParts& parts) {
    std::string json;
    const JsonCopier::Result result = copier_.Copy(cursor, json);
    ExtendParts(ReplyPart::Kind::kArguments, json, parts);
    if (result == JsonCopier::Result::kWhole) parts.push_back({.kind = ReplyPart::Kind::kCallEnd});
    copying_ = result == JsonCopier::Result::kMore;
    return result;
  }

 private:
  JsonCopier copier_;
  bool copying_ = false;
};

class JsonCallReader final : public CopyingCallReader {
 public:
  JsonCallReader(const CallableTools& tools, bool announced)
      : tools_(tools), announced_(announced) {}

  bool Read(TextCursor& cursor, ReplyParts& parts) override {
    while (state_ != State::kDone) {
      const State next = Step(cursor, parts);
      if (next == state_) return false;
      state_ = next;
    }
    return true;
  }

  [[nodiscard]] bool is_exact() const override { return begun() && closed_ && !has_foreign_key_; }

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
      const bool usable = result == JsonCopier::Result::kWhole && TakeMember(parts);
      return After(result, usable ? State::kBeforeKey : State::kDone);
    }
    // Qwen2.5's instructions once had doubled braces, and its models sometimes write them.
    if (announced_ && key_.empty()) cursor.TakeWhile(" \t\r\n,{");
    cursor.TakeWhile(state_ == State::kBeforeKey ? " \t\r\n," : kJsonSpace);
    if (cursor.empty()) return state_;
    if (state_ == State::kColon) {
      return cursor.Skip(":") == Sight::kYes ? State::kBeforeValue : State::kDone;
    }
    return state_ == State::kBeforeKey ? StartKey(cursor, parts) : StartValue(cursor, parts);
  }

  [[nodiscard]] State After(JsonCopier::Result result, State if_whole) const {
    if (result == JsonCopier::Result::kMore) return state_;
    return result == JsonCopier::Result::kWhole ? if_whole : State::kDone;
  }

  State StartKey(TextCursor& cursor, ReplyParts& parts) {
    key_.clear();
    if (cursor.next() == '"') return State::kKey;
    closed_ = cursor.Skip("}") == Sight::kYes;
    if (closed_ && announced_ && !begun() && !name_.empty()) AddWholeCall("{}", parts);
    return State::kDone;
  }

  State StartValue(const TextCursor& cursor, ReplyParts& parts) {
    value_.clear();
    if (begun() || name_.empty() || !AtArguments() || cursor.next() != '{') return State::kValue;
    Begin(name_, parts);
    return State::kArguments;
  }

  // False if the member shows that this is no call.
  bool TakeMember(ReplyParts& parts) {
    if (key_ != R"("name")" && !AtArguments()) {
      has_foreign_key_ = has_foreign_key_ || (key_ != R"("type")" && key_ != R"("id")");
      return begun() || announced_ || !has_foreign_key_;
    }
    if (begun()) return true;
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
    Begin(name_, parts);
    ExtendParts(ReplyPart::Kind::kArguments, arguments, parts);
    parts.push_back({.kind = ReplyPart::Kind::kCallEnd});
  }

  [[nodiscard]] bool AtArguments() const {
    return key_ == R"("arguments")" || key_ == R"("parameters")";
  }

  const CallableTools& tools_;
  bool announced_;
  bool closed_ = false;
  bool has_foreign_key_ = false;
  State state_ = State::kBeforeKey;
  JsonCopier copier_;
  std::string key_;  // with its quotes
  std::string value_;
  std::string name_;
  std::optional<std::string> arguments_;  // if they could not be passed on as they came
};

class NamedCallReader final : public CopyingCallReader {
 public:
  explicit NamedCallReader(const CallableTools& tools) : tools_(tools) {}

  bool Read(TextCursor& cursor, ReplyParts& parts) override {
    if (!named_) {
      name_ += cursor.TakeWhile(kToolNameBytes);
      if (cursor.empty()) return false;
      if (!tools_.contains(name_)) return true;
      named_ = true;
    }
    while (!begun()) {
      // The model's own id is passed over: the server gives each call one.
      if (in_id_) cursor.TakeWhile(kToolNameBytes);
      if (cursor.empty()) return false;
      in_id_ = false;
      cursor.TakeWhile(kJsonSpace);
      const Sight id = cursor.Skip("[CALL_ID]");
      in_id_ = id == Sight::kYes;
      const Sight marker = in_id_ ? id : std::max(id, cursor.Skip("[ARGS]"));
      if (marker == Sight::kMaybe) return false;
      if (marker == Sight::kYes) continue;
      if (cursor.next() != '{') return true;
      Begin(name_, parts);
    }
    return CopyArguments(cursor, parts) != JsonCopier::Result::kMore;
  }

 private:
  const CallableTools& tools_;
  std::string name_;
  bool named_ = false;
  bool in_id_ = false;
};

}  // namespace

std::unique_ptr<CallReader> NewJsonCallReader(const CallableTools& tools, bool announced) {
  return std::make_unique<JsonCallReader>(tools, announced);
}

std::unique_ptr<CallReader> NewNamedCallReader(const CallableTools& tools) {
  return std::make_unique<NamedCallReader>(tools);
}

}  // namespace spillway
