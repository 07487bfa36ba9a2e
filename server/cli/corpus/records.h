#pragma once

// The shapes that data sets give to one text or chat: OpenAI's, ShareGPT's and Alpaca's.

#include <string>
#include <string_view>
#include <variant>

#include "base/ordered_json.h"
#include "base/status.h"
#include "server/service/request.h"

namespace spillway {

// An instruction and its answer. Unlike a chat, it can be read as text by a model with no template.
struct AlpacaRecord {
  Conversation chat;
};

// Plain text is a view into the corpus, a record's text is a copy, and the others have yet to be
// rendered.
using Document = std::variant<std::string_view, std::string, Conversation, AlpacaRecord>;

// Whether an object with this key is a record.
bool IsRecordKey(std::string_view key);
// Whether the value is one message of a chat.
bool IsTurn(const OrderedJson& value);
// Whether the value is an object or a list of turns that ReadDocument would take up.
bool LooksLikeRecord(const OrderedJson& value);

// An error continues a sentence that starts with the record's place.
absl::StatusOr<Document> ReadDocument(const OrderedJson& record);

}  // namespace spillway
