#pragma once

#include <optional>
#include <span>
#include <string>

#include "engine/models/model_source.h"
#include "engine/models/stored_model.h"

namespace spillway {

PackedEncoding PackedEncodingOf(const MatrixFormat& format);
ExpertEncoding CommonEncoding(std::span<const StoredExpert> experts);

// One warning for the whole model, if any quantized expert can only be held in 16 bits.
std::optional<std::string> WarnOfWidenedExperts(const StoredModel& model);

}  // namespace spillway
