#pragma once

#include "server/api/dialect.h"

namespace spillway {

extern const Dialect kCompletionsDialect;  // /v1/completions
extern const Dialect kChatDialect;         // /v1/chat/completions

}  // namespace spillway
