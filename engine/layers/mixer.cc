#include "engine/layers/mixer.h"

#include "engine/layers/attention/attention.h"
#include "engine/layers/delta_net/delta_net.h"

namespace spillway {

std::shared_ptr<const Mixer> MakeMixer(const LayerSpec& layer) {
  return std::visit([](const auto& spec) { return MakeMixerOfKind(spec); }, layer.mixer);
}

KvShape KvShapeOf(const ModelSpec& spec, KvFormat kv_format) {
  KvShape shape = {.format = kv_format};
  for (const LayerSpec& layer : spec.layers) MakeMixer(layer)->AddToCache(shape);
  return shape;
}

StoredBlock MixerBlock(const LayerSpec& layer, StoredMixer& mixer) {
  StoredBlock block = {.norm = &mixer.norm, .writer = &mixer.output.value()};
  for (StoredLinear& linear : mixer.inputs) block.readers.push_back(&linear);
  MakeMixer(layer)->DescribeBlock(mixer, block);
  return block;
}

DeviceMixer UploadMixer(const MixerWeights& source, const ModelSpec& spec, int index,
                        KvFormat kv_format, WeightUploader& uploader) {
  DeviceMixer mixer = {.norm = uploader.Put(source.norm),
                       .output_places = uploader.PutInputPlaces(source.output.value().matrix)};
  KvShape cache;
  for (int layer = 0; layer <= index; ++layer) {
    mixer.kind = MakeMixer(spec.layers[layer]);
    mixer.cache_layer = mixer.kind->AddToCache(cache);
  }
  std::vector<const LinearWeights*> inputs;
  inputs.reserve(source.inputs.size());
  for (const LinearWeights& input : source.inputs) inputs.push_back(&input);
  mixer.kind->Upload(source, inputs, kv_format, uploader, mixer);
  return mixer;
}

Rows QueueMixer(const StepContext& step, const DeviceMixer& mixer, const MixerBuffers& buffers) {
  step.ProjectSideBySide(mixer.norm, mixer.inputs, buffers.projected.In(step.scratch),
                         mixer.kind->widths().projected);
  const Rows output = StepContext::InputFor(mixer.output, step.normed);
  mixer.kind->Queue(step, mixer, buffers, output);
  return output;
}

}  // namespace spillway
