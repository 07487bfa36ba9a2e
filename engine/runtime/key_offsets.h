#pragma once

#include <vector>

#include "engine/models/model_source.h"

namespace spillway {

// What RopeKvOp may take from the layer's keys before it rounds them to 8 bits; empty if nothing.
// A key bias can be a hundred times the rest of a key (Qwen2), which would leave the other channels
// of its group a step or two. Where RoPE hardly turns it, it is nearly the same in every key.
std::vector<float> KeyOffsets(const ModelSpec& spec, const MixerWeights& attention);

}  // namespace spillway
