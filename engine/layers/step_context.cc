#include "engine/layers/step_context.h"

namespace spillway {

Rows StepContext::InputFor(const DeviceLinear& linear, std::byte* data) {
  return {data, linear.matrix->input_type(), linear.matrix->inputs()};
}

NormOp StepContext::NormFor(const DeviceNorm& norm, const NormedLinear& consumer,
                            std::byte* target) const {
  return {.rows = shape.rows,
          .width = spec.hidden_size,
          .kind = spec.norm,
          .epsilon = spec.norm_epsilon,
          .input = residual,
          .weight = norm.weight.get(),
          .bias = norm.bias.get(),
          .output_order = consumer.input_order.get(),
          .output_places = consumer.input_places.get(),
          .output = InputFor(consumer.linear, target)};
}

MatMulOp StepContext::MatMul(const DeviceLinear& linear, Rows input, Rows output, Epilogue epilogue,
                             Activation activation) const {
  return {.rows = shape.rows,
          .matrix = linear.matrix.get(),
          .input = input,
          .bias = linear.bias.get(),
          .epilogue = epilogue,
          .activation = activation,
          .output = output,
          .workspace = workspace};
}

void StepContext::AddToResidual(const DeviceLinear& linear, Rows input) const {
  device.Run(
      MatMul(linear, input, {residual, DType::kF32, spec.hidden_size}, Epilogue::kAccumulate));
}

// Parts that could not be fused differ in input order or type, so each gets its own norm.
void StepContext::ProjectSideBySide(const DeviceNorm& norm, std::span<const NormedLinear> parts,
                                    float* output, int stride) const {
  for (const NormedLinear& part : parts) {
    const NormOp input = NormFor(norm, part, normed);
    MatMulOp matmul = MatMul(part.linear, input.output, {output, DType::kF32, stride});
    matmul.leads_side_by_side = &part != &parts.back();
    device.RunPair(input, matmul);
    output += part.linear.matrix->outputs();
  }
}

}  // namespace spillway
