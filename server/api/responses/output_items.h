#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "server/api/responses/tool_catalog.h"
#include "server/service/reply/reply.h"

namespace spillway {

// Numbers and frames a response's events. It is disabled for an unstreamed reply.
class EventWriter {
 public:
  explicit EventWriter(bool enabled) : enabled_(enabled) {}

  void Add(std::string_view type, std::string_view members);
  std::string Take() { return std::exchange(text_, {}); }

 private:
  bool enabled_;
  int64_t sequence_number_ = 0;
  std::string text_;
};

// Builds a response's `output` from the pieces of an answer, and writes the matching stream
// events. One item is open at a time, and a piece of another kind completes it.
class OutputItems {
 public:
  // The events and the catalog must outlive it.
  OutputItems(EventWriter& events, const ToolCatalog& catalog)
      : events_(events), catalog_(catalog) {}

  void AddReasoning(const std::string& text);
  // `logprobs` are JSON objects with commas between.
  void AddText(const std::string& text, const std::string& logprobs);
  void AddCall(const ReplyToolCall& piece);
  // Closes the open item. A finished answer has a message or a call, even if it said nothing.
  void Finish(bool truncated);

  // The items as a JSON array. One that is still open counts as incomplete.
  [[nodiscard]] std::string Json() const;

 private:
  enum class Kind : uint8_t { kReasoning, kMessage, kCall };

  struct Item {
    Kind kind = Kind::kMessage;
    std::string id;
    std::string text;  // or a call's arguments
    std::string logprobs;
    ReplyToolCall call;  // its first piece
    ClientTool tool;
  };

  void Open(Kind kind, const ReplyToolCall& call = {});
  void EmitItemAdded();
  void Close(const char* status);
  void CloseCall();
  void CloseText();
  // False for a built-in tool's call until its arguments are whole, as its item holds them as JSON.
  [[nodiscard]] bool CanShowItem() const;
  [[nodiscard]] bool IsOpen(Kind kind) const { return open_ && open_->kind == kind; }
  [[nodiscard]] std::string PositionMembers() const;
  [[nodiscard]] std::string PartJson() const;
  [[nodiscard]] std::string ItemJson(const char* status, bool with_part) const;

  EventWriter& events_;
  const ToolCatalog& catalog_;
  std::optional<Item> open_;
  std::string closed_;  // JSON objects with commas between
  int closed_count_ = 0;
  bool answered_ = false;
};

}  // namespace spillway
