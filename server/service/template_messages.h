#pragma once

#include <vector>

#include "engine/text/reply/reply_syntax.h"
#include "server/service/request.h"
#include "server/service/template_json.h"

namespace spillway {

// Checks a conversation's messages, and puts them in a form that the model's template accepts.
absl::StatusOr<TemplateJson> MessagesForTemplate(const std::vector<ChatMessage>& messages,
                                                 const ReplySyntax& syntax,
                                                 TemplateJsonReader& reader);

}  // namespace spillway
