#pragma once

#include <span>

#include "engine/experts/expert_layout.h"
#include "engine/models/model_source.h"

namespace spillway {

// Experts are cut into equal slices of whole multiples of 128 channels: the fewest that keep a
// record within `most_record_bytes`, or else as many as kMaxLayerRecords, the width and groups
// allow. Fails for shapes that the kernels cannot take.
absl::StatusOr<ExpertLayout> LayOutExperts(const ModelSource& model, size_t most_record_bytes);

// Writes every byte of one record for each slice. Any thread may call it.
void PackExpert(const ExpertWeights& weights, const ExpertFormat& format,
                std::span<std::byte* const> records);

}  // namespace spillway
