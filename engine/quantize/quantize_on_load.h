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

// Rounds to the nearest of 255 even steps around zero, in groups of 64 inputs. Fails only for
// weights that are not finite.
absl::StatusOr<QuantizedMatrix> RoundToEightBits(const DenseMatrix& matrix, int threads);

// Returns the model with a source that rounds its head to 8 bits as it is read. A tied head becomes
// a copy beside the embedding, which stays dense. A head that is stored quantized, or is tied to
// such an embedding, is kept, with a warning.
OpenedModel WithEightBitHead(OpenedModel model, int threads);

}  // namespace spillway
