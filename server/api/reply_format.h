#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "server/service/reply/reply.h"

namespace spillway {

// Writes one request's updates in the shape of the API that it came through.
class ReplyFormat {
 public:
  virtual ~ReplyFormat() = default;

  // The body of an unstreamed reply.
  virtual std::string Whole(const Update& update) = 0;
  // Server-sent events. Empty if there is nothing to tell.
  virtual std::string Events(const Update& update) = 0;
  // The service's error, in the terms of this API.
  [[nodiscard]] virtual absl::Status Reword(const absl::Status& error) const = 0;
};

// If the error's field starts with `from`, that start becomes `to`, in its message too.
absl::Status RenameField(const absl::Status& error, std::string_view from, std::string_view to);
// The i of an error that is about "tools[i]".
std::optional<size_t> ToolIndexOf(const absl::Status& error);

}  // namespace spillway
