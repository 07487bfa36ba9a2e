#include "engine/layers/feed_forward/feed_forward.h"

#include <algorithm>
#include <numeric>

#include "engine/formats/matrix_edits.h"

namespace spillway {

void FindFeedForward(int width, WeightFinder& finder, StoredLayer& layer) {
  const ModuleNames& names = finder.names;
  const std::string& prefix = layer.prefix;
  const int hidden = finder.spec.hidden_size;
  const bool biased = finder.architecture.biases.ffn;
  if (!names.gate.empty()) {
    layer.ffn.gate = finder.Projection("gate", prefix + names.gate, width, hidden, biased);
  }
  layer.ffn.up = finder.Projection("up", prefix + names.up, width, hidden, biased);
  layer.ffn.down = finder.Projection("down", prefix + names.down, hidden, width, biased);

  // AWQ may store divisors for the activation's output. They are folded into `down`.
  const std::optional<Tensor> divisors = finder.Floats(prefix + "mlp.act.scales", {width}, false);
  if (!divisors) return;
  StoredMatrix& down = layer.ffn.down->matrix;
  finder.device_bytes -= down.format.DeviceBytes(hidden, width);
  down = WithInputsDivided(std::move(down), *divisors);
  finder.device_bytes += down.format.DeviceBytes(hidden, width);
  finder.formats.back() = down.format;
}

StoredBlock FeedForwardBlock(const ModelSpec& spec, StoredFeedForward& ffn) {
  StoredBlock block = {.norm = &ffn.norm, .writer = &ffn.down.value()};
  if (ffn.gate) block.readers.push_back(&*ffn.gate);
  block.readers.push_back(&ffn.up.value());
  // A scale on `up` passes through a gate or a ReLU, but through no other activation.
  if (ffn.gate || spec.activation == Activation::kRelu) {
    block.feeder = block.readers.back();
    block.feeder_outputs.resize(block.feeder->matrix.outputs);
    std::iota(block.feeder_outputs.begin(), block.feeder_outputs.end(), 0);
  }
  return block;
}

// Where it can, this permutes the outputs of gate and up into the order in which `down` reads them.
DeviceFeedForward UploadFeedForward(const FeedForwardWeights& source, WeightUploader& uploader) {
  DeviceFeedForward ffn = {.norm = uploader.Put(source.norm), .gated = source.gate.has_value()};
  if (!source.down) return ffn;
  const LinearWeights& up = source.up.value();
  std::vector parts = {&up};
  if (source.gate) parts.insert(parts.begin(), &*source.gate);
  const std::span<const int32_t> down_order = InputOrderOf(source.down->matrix);
  const bool reordered =
      !down_order.empty() && std::ranges::all_of(parts, [](const LinearWeights* part) {
        return CanSelectOutputs({&part, 1});
      });
  const auto add = [&](const LinearWeights& linear) {
    ffn.inputs.push_back(uploader.PutAfter(source.norm, linear));
  };

  if (ffn.gated && CanSelectOutputs(parts)) {
    const int width = OutputsOf(up.matrix);
    std::vector<int32_t> picks;
    for (int place = 0; place < width; ++place) {
      const int32_t channel = reordered ? down_order[place] : place;
      picks.insert(picks.end(), {channel, width + channel});
    }
    add(SelectOutputs(parts, picks));
  } else if (const auto both =
                 ffn.gated ? InterleaveOutputGroups(*source.gate, up) : std::nullopt) {
    add(*both);
  } else {
    for (const LinearWeights* part : parts) {
      reordered ? add(SelectOutputs({&part, 1}, down_order)) : add(*part);
    }
  }
  ffn.down = uploader.Put(*source.down, {.input_is_ordered = reordered});
  return ffn;
}

Rows QueueFeedForward(const StepContext& step, const DeviceFeedForward& ffn,
                      const FeedForwardBuffers& buffers) {
  const Rows hidden = StepContext::InputFor(ffn.down, buffers.hidden.In(step.scratch));
  if (ffn.inputs.size() == 1) {
    const NormOp input = step.NormFor(ffn.norm, ffn.inputs[0], step.normed);
    const Epilogue epilogue = ffn.gated ? Epilogue::kGate : Epilogue::kStore;
    step.device.RunPair(input, step.MatMul(ffn.inputs[0].linear, input.output, hidden, epilogue,
                                           step.spec.activation));
  } else {
    float* gate_and_up = buffers.gate_and_up.In(step.scratch);
    step.ProjectSideBySide(ffn.norm, ffn.inputs, gate_and_up, 2 * hidden.stride);
    step.device.Run(GateOp{.rows = step.shape.rows,
                           .width = hidden.stride,
                           .activation = step.spec.activation,
                           .gate_and_up = gate_and_up,
                           .output = hidden});
  }
  return hidden;
}

}  // namespace spillway
