#pragma once

// Rearranges the outputs of linear layers, so that one matmul can do the work of several.

#include <optional>
#include <span>

#include "engine/weights/model_source.h"

namespace spillway {

using LinearParts = std::span<const LinearWeights* const>;

// Whether SelectOutputs can take these parts: they are encoded alike, with the same input order,
// and no group spans outputs.
bool CanSelectOutputs(LinearParts parts);

// Output j of the result is output picks[j] of the parts laid end to end.
LinearWeights SelectOutputs(LinearParts parts, std::span<const int32_t> picks);

// All outputs of parts that SelectOutputs can take. The last is repeated up to `min_outputs`.
LinearWeights ConcatenateOutputs(LinearParts parts, size_t min_outputs = 0);

// Gate and up with their outputs alternating, if both have whole groups of outputs of one size.
std::optional<LinearWeights> InterleaveOutputGroups(const LinearWeights& gate,
                                                    const LinearWeights& up);

}  // namespace spillway
