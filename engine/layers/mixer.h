#pragma once

// A mixer is the half of a layer that carries information between tokens: a norm, matrices that
// read it, ops that use the cache, and a matrix whose output is added to the residual.

#include <memory>
#include <string>
#include <vector>

#include "engine/layers/step_context.h"
#include "engine/memory/layout.h"
#include "engine/weights/weight_finder.h"

namespace spillway {

class Mixer;

struct DeviceMixer {
  std::shared_ptr<const Mixer> kind;
  int cache_layer = 0;  // what Mixer::AddToCache returned for this layer
  DeviceNorm norm;
  std::vector<NormedLinear> inputs;  // fused where they are encoded alike
  DeviceLinear output;
  DeviceVector<int32_t> output_places;       // the position at which `output` reads each channel
  std::vector<DeviceVector<float>> vectors;  // in an order that the kind defines
};

// The floats that one row takes at each stage of a mixer.
struct MixerWidths {
  int projected = 0;  // the outputs of the input matrices, with any padding
  int extra = 0;      // scratch for the ops' own use
  int output = 0;     // the ops' result
};

struct MixerBuffers {
  Placed<float> projected;
  Placed<float> extra;
};

// All that is particular to one kind of mixer, for one layer. It holds no weights.
class Mixer {
 public:
  virtual ~Mixer() = default;

  // Finds all weights but the norm. `prefix` is the layer's.
  virtual void Find(const std::string& prefix, WeightFinder& finder, StoredMixer& mixer) const = 0;
  // For calibration: fills in `scorers`, and the weights that can absorb an AWQ scale.
  virtual void DescribeBlock(StoredMixer& mixer, StoredBlock& block) const = 0;
  // Fills in `inputs`, `output` and `vectors`. `inputs` points to the source's.
  virtual void Upload(const MixerWeights& source, LinearParts inputs, KvFormat kv_format,
                      WeightUploader& uploader, DeviceMixer& mixer) const = 0;

  // Adds this layer to the pages or to the recurrent state, and returns its index there.
  virtual int AddToCache(KvShape& cache) const = 0;
  [[nodiscard]] virtual MixerWidths widths() const = 0;
  [[nodiscard]] virtual size_t WorkspaceBytes(const Device& device,
                                              const StepShape& step) const = 0;

  // Queues the ops that lead from `buffers.projected` to `output`.
  virtual void Queue(const StepContext& step, const DeviceMixer& mixer, const MixerBuffers& buffers,
                     const Rows& output) const = 0;
};

std::shared_ptr<const Mixer> MakeMixer(const LayerSpec& layer);

KvShape KvShapeOf(const ModelSpec& spec, KvFormat kv_format);

StoredBlock MixerBlock(const LayerSpec& layer, StoredMixer& mixer);

// For layer `index` of the spec.
DeviceMixer UploadMixer(const MixerWeights& source, const ModelSpec& spec, int index,
                        KvFormat kv_format, WeightUploader& uploader);

// Queues all of a mixer but its output matrix, and returns that matrix's input.
Rows QueueMixer(const StepContext& step, const DeviceMixer& mixer, const MixerBuffers& buffers);

}  // namespace spillway
