#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/text/traced_text.h"
#include "server/batcher/token_request.h"
#include "server/service/request.h"
#include "server/service/served_model.h"

namespace spillway {

// Checks a conversation, and writes it out with the model's chat template. Encode the result
// with Tokenizer::EncodeChat, so that what the client wrote stays text.
absl::StatusOr<TracedText> RenderConversation(const Conversation& conversation,
                                              const ServedModel& model);

// Fails if the server's default template variables make the template refuse a plain chat.
absl::Status CheckDefaultKwargs(const std::string& kwargs, const ServedModel& model);

// Guesses what later prompts will share with this one, whose tokens are `ids`. Only a model with
// recurrent layers needs to know. A wrong guess costs time, and never changes an answer.
ExpectedReuse ExpectReuse(const Prompt& prompt, std::span<const int32_t> ids,
                          const GenerationRequest& request, const ServedModel& model);

// Accepts a prompt of any length.
absl::StatusOr<TokenIds> TokenizePrompt(const TokenizeRequest& request, const ServedModel& model);

// Encodes each prompt, and refuses one that is empty or longer than the context.
absl::StatusOr<std::vector<TokenIds>> EncodePrompts(const GenerationRequest& request,
                                                    const ServedModel& model);

}  // namespace spillway
