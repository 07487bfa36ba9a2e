#pragma once

#include <string_view>

#include "engine/models/open_model.h"

namespace spillway {

struct QuantizeRequest {
  int bits = 4;  // 2 to 8
  int group_size = 64;
};

// Parses the value of --quantize: "hqq" or "hqq:BITS".
absl::StatusOr<QuantizeRequest> ParseQuantizeRequest(std::string_view text);

// Returns the model with a source that quantizes each layer's matrices by HQQ as they are read, on
// the reader's thread. The embedding, the head, routers and the gates of shared experts stay dense.
// Refuses a model that is not dense.
absl::StatusOr<OpenedModel> QuantizeOnLoad(OpenedModel model, const QuantizeRequest& request);

}  // namespace spillway
