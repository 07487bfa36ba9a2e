#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "server/api/dialect.h"

namespace spillway {

// Writes a reply as one message of content blocks, or as the events that build it.
class MessageWriter final : public ReplyWriter {
 public:
  // `tool_paths` says where the request has each of the conversation's tools.
  MessageWriter(const ServedModel& model, const GenerationRequest& request,
                std::vector<std::string> tool_paths);

  std::string Whole(const Update& update) override;
  std::string Events(const Update& update) override;
  std::string KeepAlive(const Usage& usage) override;
  [[nodiscard]] absl::Status RenameErrorField(const absl::Status& error) const override;

 private:
  enum class Block : uint8_t { kNone, kThinking, kText, kToolUse };

  [[nodiscard]] std::string StopMembers(const ReplyChoice& last, const Usage& usage) const;
  void AddEvent(std::string_view type, std::string_view members = {});
  void StartMessage(const Usage& usage);
  void AddPiece(const ReplyChoice& piece);
  void StartBlock(Block kind, std::string_view block);
  void AddDelta(std::string_view type, std::string_view key, std::string_view text);
  void StopBlock();

  std::string head_;  // the members that a message starts with
  int max_context_;
  std::vector<std::string> stop_sequences_;
  std::vector<std::string> tool_paths_;

  std::string events_;  // not yet returned
  bool started_ = false;
  Block open_ = Block::kNone;
  int index_ = -1;  // of the latest block
};

}  // namespace spillway
