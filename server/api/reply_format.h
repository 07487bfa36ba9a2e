#pragma once

#include <string>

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
  // Gives an error from the service the field names that this request used.
  [[nodiscard]] virtual absl::Status RenameErrorField(const absl::Status& error) const = 0;
};

}  // namespace spillway
