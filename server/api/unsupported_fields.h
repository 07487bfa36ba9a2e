#pragma once

#include "server/api/fields.h"

// These fail on a field of OpenAI's or another server's whose effect this one cannot give.
// Ignoring it would return an answer that only looks right. Values that ask for nothing pass.

namespace spillway {

// For every route that takes a prompt.
void RefuseUnsupportedFields(const Fields& fields);
// For a prompt that is not a conversation.
void RefuseToolFields(const Fields& fields);
// For the Responses API, of which this server keeps no state.
void RefuseStatefulFields(const Fields& fields);

}  // namespace spillway
