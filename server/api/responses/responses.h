#pragma once

#include "server/api/dialect.h"

namespace spillway {

extern const Dialect kResponsesDialect;  // /v1/responses

}  // namespace spillway
