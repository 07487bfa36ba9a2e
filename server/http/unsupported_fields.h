#pragma once

#include "server/http/fields.h"

namespace spillway {

// Fails on a field of OpenAI's or vLLM's whose effect this server cannot give. Ignoring it would
// return an answer that only looks right. Values that ask for nothing pass.
void RefuseUnsupportedFields(const Fields& fields);

}  // namespace spillway
