#pragma once

#include "engine/text/reply/reply_syntax.h"
#include "server/service/prompt/template_json.h"
#include "server/service/request.h"

namespace spillway {

// Checks a conversation's tools and its choice among them. Returns the template's `tools`, which is
// null if none may be called: a model that sees tools would try to call them.
absl::StatusOr<TemplateJson> ToolsForTemplate(const Conversation& conversation, ToolStyle style,
                                              TemplateJsonReader& reader);

}  // namespace spillway
