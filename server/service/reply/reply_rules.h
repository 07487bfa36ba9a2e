#pragma once

#include <memory>

#include "engine/text/reply/reply_parser.h"
#include "server/service/request.h"
#include "server/service/served_model.h"

namespace spillway {

// How the replies to one prompt are parsed. All of its choices share the rules.
struct ReplyRules {
  ReplyForm form;
  TokenIds marker_tokens;  // decoded even if special tokens are skipped
  bool parallel_calls = true;
};

// The prompt must have been validated and encoded as `ids`. Returns null if replies need no
// parsing.
std::shared_ptr<const ReplyRules> MakeReplyRules(const Prompt& prompt, const TokenIds& ids,
                                                 const AnswerFormat& format,
                                                 const ServedModel& model);

}  // namespace spillway
