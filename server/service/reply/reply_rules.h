#pragma once

#include <memory>

#include "engine/text/reply/reply_parser.h"
#include "server/service/request.h"
#include "server/service/served_model.h"

namespace spillway {

// How the replies to one prompt are read. Its choices share them.
struct ReplyRules {
  ReplyForm form;
  TokenIds marker_tokens;  // read even where special tokens are skipped
  bool parallel_calls = true;
};

// The prompt has been checked, and encoded as `ids`. Null if all of a reply is content.
std::shared_ptr<const ReplyRules> MakeReplyRules(const Prompt& prompt, const TokenIds& ids,
                                                 const AnswerFormat& format,
                                                 const ServedModel& model);

}  // namespace spillway
