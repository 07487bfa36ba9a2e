#pragma once

#include <string>

#include "server/api/dialect.h"
#include "server/api/responses/output_items.h"
#include "server/service/served_model.h"

namespace spillway {

// The parts of a request that only shape its reply.
struct ResponseStyle {
  std::string echoed_settings;  // the members with which a response object repeats its request
  ToolCatalog catalog;
  bool stream = false;
  bool logprobs = false;
  bool asks_truncation = false;
};

// Writes one request's updates as the objects and events of OpenAI's Responses API. The model must
// outlive it.
class ResponseWriter final : public ReplyWriter {
 public:
  ResponseWriter(const ServedModel& model, ResponseStyle style);

  std::string Whole(const Update& update) override;
  std::string Events(const Update& update) override;
  [[nodiscard]] absl::Status RenameErrorField(const absl::Status& error) const override;

 private:
  void AddUpdate(const Update& update);
  void CollectLogprobs(const ReplyChoice& piece, int64_t reasoning_tokens);
  // These two describe the response after the update `last`, or at its start if `last` is null.
  [[nodiscard]] std::string_view StatusAfter(const Update* last) const;
  [[nodiscard]] std::string ResponseObject(const Update* last) const;

  const Tokenizer* tokenizer_;
  const ResponseStyle style_;
  const std::string head_;  // the members that never change
  EventWriter events_;
  OutputItems items_{events_, style_.catalog};
  bool started_ = false;
  bool truncated_ = false;
  int64_t tokens_seen_ = 0;
  std::string unsent_logprobs_;  // of tokens whose text has not come yet
};

}  // namespace spillway
