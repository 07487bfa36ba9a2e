#pragma once

#include <optional>
#include <span>
#include <string>

#include "engine/weights/model_source.h"
#include "engine/weights/stored_model.h"

namespace spillway {

PackedEncoding PackedEncodingOf(const MatrixFormat& format);
ExpertEncoding CommonEncoding(std::span<const StoredExpert> experts);
// Gives up groups across outputs where a record could not hold them whole and in pairs.
ExpertEncoding FitToShape(ExpertEncoding encoding, const ModelSpec& spec);

// One warning for the whole model, if any quantized expert can only be held in 16 bits.
std::optional<std::string> WarnOfWidenedExperts(const StoredModel& model, const ModelSpec& spec);

}  // namespace spillway
