#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "base/status.h"
#include "server/service/reply/reply.h"
#include "server/service/request.h"
#include "server/service/served_model.h"

namespace spillway {

// Writes one request's updates in the shape of the API that it came through.
class ReplyWriter {
 public:
  virtual ~ReplyWriter() = default;

  // The body of an unstreamed reply.
  virtual std::string Whole(const Update& update) = 0;
  // Server-sent events, or an empty string if the update has nothing to show.
  virtual std::string Events(const Update& update) = 0;
  // What a stream sends when it has been silent for long.
  virtual std::string KeepAlive(const Usage& /*usage*/) { return ": keep-alive\n\n"; }
  // Gives an error from the service the field names that this request used.
  [[nodiscard]] virtual absl::Status RenameErrorField(const absl::Status& error) const = 0;
};

struct ParsedRequest {
  GenerationRequest request;
  std::unique_ptr<ReplyWriter> writer;
  // The transport charges the request's ticket for the memory that these two imply.
  size_t echoed_bytes = 0;      // what it takes to repeat parts of the request
  bool repeats_output = false;  // a stream's last events repeat all that it has sent
};

// The JSON of one generation API. Each HTTP route names a dialect, and knows no more of it.
struct Dialect {
  // Checks types; the service checks values. The model must outlive the writer.
  absl::StatusOr<ParsedRequest> (*read_request)(std::string_view body, const ServedModel& model);
  // Writes the body of an error response.
  std::string (*write_error)(const absl::Status& error);
};

}  // namespace spillway
