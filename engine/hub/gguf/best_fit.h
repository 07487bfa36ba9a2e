#pragma once

#include <span>
#include <vector>

#include "engine/hub/gguf/gguf_variants.h"
#include "engine/hub/hub.h"

namespace spillway {

// Returns the variants that are worth choosing from without a tag, in their order: those of at most
// 8 bits, unless there are none.
std::vector<const GgufVariant*> ListCandidates(std::span<const GgufVariant> variants,
                                               bool only_cached);

// Returns the candidate that users most often take, which is the likeliest to load.
const GgufVariant& UsualVariant(std::span<const GgufVariant* const> candidates);

// Returns the best candidate that has room, or null if none has.
const GgufVariant* ChooseBestFit(std::span<const GgufVariant* const> candidates,
                                 const GgufRoom& room);

}  // namespace spillway
