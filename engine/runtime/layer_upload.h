#pragma once

#include "engine/runtime/weight_uploader.h"

namespace spillway {

// Fuses and uploads layer `index` of the spec. What `source` lacks stays empty.
DeviceLayer PutLayer(const LayerWeights& source, const ModelSpec& spec, int index,
                     KvFormat kv_format, WeightUploader& uploader);

}  // namespace spillway
