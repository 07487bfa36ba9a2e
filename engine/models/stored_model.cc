#include "engine/models/stored_model.h"

#include <cstring>
#include <utility>

#include "engine/formats/divided_inputs.h"
#include "engine/formats/slice_outputs.h"
#include "kernels/api/sizes.h"

namespace spillway {
namespace {

bool SameTensor(const Tensor& left, const Tensor& right) {
  if (left.type != right.type || left.shape != right.shape || !left.FloatType()) return false;
  if (left.data == right.data && !left.strided && !right.strided) return true;
  return std::memcmp(left.Aligned().get(), right.Aligned().get(), left.bytes) == 0;
}

class WeightFinder {
 public:
  WeightFinder(const Architecture& architecture, const QuantizationConfig& quantization,
               TensorLookup& lookup)
      : architecture_(architecture),
        spec_(architecture.spec),
        names_(architecture.names),
        quantization_(quantization),
        lookup_(lookup),
        body_(lookup.AnyStartsWith(names_.layers) ? "" : names_.body) {}

  StoredModel Find() && {
    model_.body = body_;
    FindEmbeddingAndHead();
    if (!names_.position_embedding.empty()) {
      model_.position_embedding = Table(body_ + names_.position_embedding, spec_.max_context);
    }
    for (size_t layer = 0; layer < spec_.layers.size(); ++layer) {
      model_.layers.push_back(Layer(layer));
    }
    model_.final_norm = Norm(body_ + names_.final_norm, spec_.hidden_size);
    return std::move(model_);
  }

 private:
  std::optional<Tensor> Vector(const std::string& name, int size, bool required) {
    if (!required && lookup_.Peek(name) == nullptr) return std::nullopt;
    const Tensor* tensor = lookup_.Floats(name, {size});
    if (tensor == nullptr) return std::nullopt;
    model_.device_bytes += size * sizeof(float);
    return *tensor;
  }

  StoredNorm Norm(const std::string& module, int size) {
    StoredNorm norm{.module = module, .weight = Vector(module + ".weight", size, true)};
    if (spec_.norm == NormKind::kLayer) norm.bias = Vector(module + ".bias", size, true);
    return norm;
  }

  StoredMatrix Weights(const MatrixSlot& slot) {
    StoredMatrix matrix = FindMatrix(slot, quantization_, lookup_).value_or(StoredMatrix());
    model_.device_bytes += matrix.format.DeviceBytes(slot.outputs, slot.inputs);
    return matrix;
  }

  StoredMatrix Table(const std::string& module, int rows) {
    StoredMatrix table = Weights({.module = module, .outputs = rows, .inputs = spec_.hidden_size});
    if (!table.format.dense()) {
      lookup_.Refuse(InvalidArgument("{} is quantized; use a copy with dense embeddings", module));
    }
    return table;
  }

  StoredLinear Linear(std::string_view role, const MatrixSlot& slot, bool needs_bias = false) {
    StoredLinear linear{.matrix = Weights(slot),
                        .bias = Vector(slot.module + ".bias", slot.outputs, needs_bias),
                        .role = role,
                        .needs_bias = needs_bias};
    model_.formats.push_back(linear.matrix.format);
    return linear;
  }

  // A tied pair may be stored under either name or under both. A head that is stored and differs
  // from the embedding was trained or quantized apart from it, and is used.
  void FindEmbeddingAndHead() {
    const std::string embedding = body_ + names_.embedding;
    const Tensor* table = lookup_.Peek(embedding + ".weight");
    const Tensor* head = lookup_.Peek(names_.head + ".weight");
    const bool tied = architecture_.tied_head;
    const bool only_head = tied && table == nullptr && head != nullptr;
    model_.embedding = Table(only_head ? names_.head : embedding, spec_.vocab_size);
    if (tied && !lookup_.AnyStartsWith(names_.head + ".")) return;
    const bool repeated = tied && head != nullptr && (only_head || SameTensor(*table, *head));
    const bool has_bias = lookup_.Peek(names_.head + ".bias") != nullptr;
    if (repeated && !has_bias) return;
    // safetensors keeps a tied head's bias alone.
    const bool only_bias = tied && lookup_.MembersOf(names_.head).size() == 1 && has_bias;
    model_.head = StoredLinear{
        Weights({only_bias ? embedding : names_.head, spec_.vocab_size, spec_.hidden_size}),
        Vector(names_.head + ".bias", spec_.vocab_size, architecture_.biases.head), "head",
        MatrixUse::kSensitive, architecture_.biases.head};
    model_.formats.push_back(model_.head->matrix.format);
  }

  // `down` is the last matrix that was found.
  void FoldActivationScales(const std::string& name, int ffn_size, StoredMatrix& down) {
    const std::optional<Tensor> divisors = Vector(name, ffn_size, false);
    if (!divisors) return;
    model_.device_bytes -= down.format.DeviceBytes(spec_.hidden_size, ffn_size);
    down = WithInputsDivided(std::move(down), *divisors);
    model_.device_bytes += down.format.DeviceBytes(spec_.hidden_size, ffn_size);
    model_.formats.back() = down.format;
  }

  // Empty if the layer has three matrices. QUICK's first release fused those of any family.
  [[nodiscard]] std::string FusedQkvName(const std::string& prefix) const {
    constexpr const char* kFusedByQuick = "self_attn.qkv_proj";
    return lookup_.AnyStartsWith(prefix + kFusedByQuick + ".") ? kFusedByQuick : names_.fused_qkv;
  }

  StoredLayer Layer(size_t index) {
    const std::string prefix = fmt::format("{}{}{}.", body_, names_.layers, index);
    const auto linear = [&](std::string_view role, const std::string& name, int outputs, int inputs,
                            bool needs_bias) {
      return Linear(role, {prefix + name, outputs, inputs, architecture_.transposed_layers},
                    needs_bias);
    };
    const RequiredBiases& biases = architecture_.biases;
    const int hidden = spec_.hidden_size;
    const int head_dim = spec_.attention.head_dim;
    const int queries = spec_.attention.heads * head_dim;
    const int keys = spec_.attention.kv_heads * head_dim;

    StoredLayer layer{.prefix = prefix};
    layer.attention_norm = Norm(prefix + names_.attention_norm, hidden);
    const std::string fused_qkv = FusedQkvName(prefix);
    if (fused_qkv.empty()) {
      layer.qkv.push_back(linear("query", names_.query, queries, hidden, biases.qkv));
      layer.qkv.push_back(linear("key", names_.key, keys, hidden, biases.qkv));
      layer.qkv.push_back(linear("value", names_.value, keys, hidden, biases.qkv));
    } else {
      layer.qkv.push_back(linear("qkv", fused_qkv, queries + 2 * keys, hidden, biases.qkv));
    }
    if (!names_.query_norm.empty()) {
      layer.query_norm = Norm(prefix + names_.query_norm, head_dim);
      layer.key_norm = Norm(prefix + names_.key_norm, head_dim);
    }
    layer.attention_output =
        linear("output", names_.attention_output, hidden, queries, biases.attention_output);
    layer.ffn_norm = Norm(prefix + names_.ffn_norm, hidden);
    const int ffn_size = architecture_.ffn_sizes[index];
    if (spec_.layers[index].has_experts) {
      FindExpertBlock(prefix, ffn_size, layer);
      return layer;
    }
    if (!names_.gate.empty())
      layer.gate = linear("gate", names_.gate, ffn_size, hidden, biases.ffn);
    layer.up = linear("up", names_.up, ffn_size, hidden, biases.ffn);
    layer.down = linear("down", names_.down, hidden, ffn_size, biases.ffn);
    FoldActivationScales(prefix + "mlp.act.scales", ffn_size, layer.down->matrix);
    return layer;
  }

  // The module called `name` in the first of the family's blocks that has one.
  [[nodiscard]] std::string InExpertBlock(const std::string& prefix, const char* name) const {
    for (const std::string& block : names_.expert_blocks) {
      std::string module = fmt::format("{}{}.{}", prefix, block, name);
      if (lookup_.AnyStartsWith(module + ".")) return module;
    }
    return fmt::format("{}{}.{}", prefix, names_.expert_blocks.front(), name);
  }

  // A matrix of few outputs, which some GPTQ producers pad to a multiple of 32.
  StoredLinear NarrowLinear(std::string_view role, const std::string& module, int outputs) {
    const Tensor* scales = lookup_.Peek(module + ".scales");
    const int padded = RoundUp(outputs, 32);
    const int rows = scales != nullptr && scales->MatrixSize(1) == padded ? padded : outputs;
    const Tensor* bias = lookup_.Peek(module + ".bias");
    const bool padded_bias = bias != nullptr && bias->shape == TensorShape{rows};
    StoredLinear linear{Weights({module, rows, spec_.hidden_size}),
                        Vector(module + ".bias", padded_bias ? rows : outputs, false), role,
                        MatrixUse::kSensitive};
    model_.formats.push_back(linear.matrix.format);
    return rows == outputs ? linear : SliceLinear(std::move(linear), 0, outputs);
  }

  void FindExpertBlock(const std::string& prefix, int shared_size, StoredLayer& layer) {
    layer.router = NarrowLinear("router", InExpertBlock(prefix, "gate"), spec_.experts.count);
    layer.experts = FindExperts(
        {InExpertBlock(prefix, "experts"), spec_, quantization_, lookup_, expert_buffers_});
    for (const auto& [gate, up, down] : layer.experts) {
      model_.formats.insert(model_.formats.end(), {gate.format, up.format, down.format});
    }
    if (shared_size == 0) return;
    const std::string shared = InExpertBlock(prefix, "shared_expert");
    layer.gate = Linear("shared gate", {shared + ".gate_proj", shared_size, spec_.hidden_size});
    layer.up = Linear("shared up", {shared + ".up_proj", shared_size, spec_.hidden_size});
    layer.down = Linear("shared down", {shared + ".down_proj", spec_.hidden_size, shared_size});
    layer.shared_expert_gate = NarrowLinear("shared router", shared + "_gate", 1);
  }

  const Architecture& architecture_;
  const ModelSpec& spec_;
  const ModuleNames& names_;
  const QuantizationConfig& quantization_;
  TensorLookup& lookup_;
  std::string body_;
  std::shared_ptr<BufferPool> expert_buffers_ = std::make_shared<BufferPool>();
  StoredModel model_;
};

}  // namespace

StoredLinear SliceLinear(StoredLinear linear, int first, int outputs) {
  if (linear.bias) linear.bias = linear.bias->Part(first, {outputs});
  linear.matrix.outputs = outputs;
  linear.matrix.read = [read = linear.matrix.read, first, outputs]() -> absl::StatusOr<Matrix> {
    SPILLWAY_ASSIGN_OR_RETURN(const Matrix whole, read());
    return SliceOutputs(whole, first, outputs);
  };
  return linear;
}

StoredLayer ExpertAsLayer(const StoredLayer& layer, const StoredExpert& expert) {
  const auto linear = [](const StoredMatrix& matrix, std::string_view role) {
    return StoredLinear{.matrix = matrix, .role = role, .use = MatrixUse::kRoutedExpert};
  };
  return {.prefix = layer.prefix,
          .ffn_norm = layer.ffn_norm,
          .gate = linear(expert.gate, "expert gate"),
          .up = linear(expert.up, "expert up"),
          .down = linear(expert.down, "expert down")};
}

void ForEachLinear(const StoredLayer& layer,
                   const std::function<void(const StoredLinear&)>& visit) {
  for (const StoredLinear* linear : LinearsOf(layer)) visit(*linear);
  for (const StoredExpert& expert : layer.experts) {
    const StoredLayer alone = ExpertAsLayer(layer, expert);
    for (const StoredLinear* linear : LinearsOf(alone)) visit(*linear);
  }
}

StoredModel FindStoredModel(const Architecture& architecture,
                            const QuantizationConfig& quantization, TensorLookup& lookup) {
  return WeightFinder(architecture, quantization, lookup).Find();
}

}  // namespace spillway
