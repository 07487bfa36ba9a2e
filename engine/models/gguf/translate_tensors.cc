#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <utility>

#include "base/message_text.h"
#include "engine/formats/gguf/ggml_blocks.h"
#include "engine/models/gguf/gguf_model.h"
#include "kernels/api/matrix.h"

namespace spillway {
namespace {

// Each expert costs a few KiB to describe, however few bytes the file spends on it.
constexpr int64_t kMaxGgufExperts = 1 << 16;

// A matrix as its family names it.
struct WantedMatrix {
  std::string module;
  int outputs = 0;
  bool needs_bias = false;
  StoredOrder order;  // of the outputs
};

// A float32 tensor in memory, which stands in for `origin`.
Tensor TensorOfFloats(const std::vector<float>& values, const Tensor& origin) {
  const std::shared_ptr<float> copy = AllocateShared<float>(values.size());
  std::ranges::copy(values, copy.get());
  return {.type = "F32",
          .shape = origin.shape,
          .data = {copy, reinterpret_cast<const std::byte*>(copy.get())},
          .bytes = values.size() * sizeof(float),
          .file = origin.file};
}

// Undoes the order of a float tensor's first axis.
Tensor VectorInOriginalOrder(const Tensor& tensor, const StoredOrder& order) {
  if (order.is_original() || !tensor.data) return tensor;
  const std::vector<float> stored = tensor.Floats();
  std::vector<float> values(stored.size());
  const size_t width = stored.size() / tensor.shape[0];
  for (int row = 0; row < tensor.shape[0]; ++row) {
    std::copy_n(&stored[order.StoredIndex(row) * width], width, &values[row * width]);
  }
  return TensorOfFloats(values, tensor);
}

// After the first fault, nothing more is translated.
class TensorTranslator {
 public:
  TensorTranslator(const TensorMap& stored, GgufModel& model)
      : stored_(stored),
        model_(model),
        architecture_(model.architecture),
        spec_(architecture_.spec),
        names_(architecture_.names) {}

  absl::StatusOr<TensorMap> Translate() && {
    // Other models share Qwen2's architecture, and have no biases at all.
    if (std::ranges::none_of(stored_,
                             [](const auto& entry) { return entry.first.ends_with(".bias"); })) {
      architecture_.biases = {};
    }
    if (std::ssize(spec_.layers) * spec_.experts.count > kMaxGgufExperts) {
      Fail("claims more experts than any model has");
    }
    TranslateOuter();
    for (size_t layer = 0; layer < spec_.layers.size() && fault_.ok(); ++layer) {
      TranslateLayer(layer);
    }
    ApplyRopeFactors();
    RefuseLeftovers();
    SPILLWAY_RETURN_IF_ERROR(fault_);
    return std::move(translated_);
  }

 private:
  void Fail(const std::string& problem, std::string_view remedy = "download it again") {
    fault_.Update(InvalidArgument("{}; {}", problem, remedy));
  }

  [[nodiscard]] bool Has(const std::string& name) const { return stored_.contains(name); }

  // These return null after any fault.
  const Tensor* Take(const std::string& name, const TensorShape& shape) {
    const auto entry = stored_.find(name);
    if (entry == stored_.end()) {
      Fail("lacks the tensor " + name);
    } else if (entry->second.shape != shape) {
      Fail(fmt::format("has {} as {}, but its keys call for {}", name,
                       FormatShape(entry->second.shape), FormatShape(shape)));
    }
    if (!fault_.ok()) return nullptr;
    taken_.insert(&entry->second);
    return &entry->second;
  }

  const Tensor* TakeFloats(const std::string& name, const TensorShape& shape) {
    const Tensor* tensor = Take(name, shape);
    if (tensor != nullptr && !tensor->FloatType()) RefuseType(name, *tensor);
    return fault_.ok() ? tensor : nullptr;
  }

  const Tensor* TakeWeights(const std::string& name, const TensorShape& shape) {
    const Tensor* tensor = Take(name, shape);
    const GgmlType* type = tensor == nullptr ? nullptr : GgmlTypeOf(*tensor);
    if (type != nullptr && !EncodingOfGgmlType(type->id)) RefuseType(name, *tensor);
    return fault_.ok() ? tensor : nullptr;
  }

  // Returns null if there is none. A scale on any other type is left over, and so refused.
  const Tensor* TakeScales(const std::string& name, const Tensor& weight, int count) {
    const GgmlType* type = GgmlTypeOf(weight);
    if (type == nullptr || !GgmlTypeTakesScale(*type) || !Has(name + ".scale")) return nullptr;
    return TakeFloats(name + ".scale", {count});
  }

  void RefuseType(const std::string& name, const Tensor& tensor) {
    Fail(fmt::format("stores {} as {}, which is not supported there", name,
                     GgmlTypeOf(tensor)->name),
         "use another quantization of the model, such as Q4_K_M");
  }

  // Elements of a float vector, whose data may be absent.
  static Tensor Elements(Tensor vector, int first, int count) {
    vector.shape.push_back(1);
    Tensor part = GgufRows(vector, first, count);
    part.shape = {count};
    return part;
  }

  void Vector(const std::string& name, const std::string& target, const TensorShape& shape,
              const StoredOrder& order = {}) {
    if (const Tensor* tensor = TakeFloats(name, shape)) {
      translated_[target] = VectorInOriginalOrder(*tensor, order);
    }
  }

  void Norm(const std::string& name, const std::string& module, int size) {
    Vector(name + ".weight", module + ".weight", {size});
    if (spec_.norm == NormKind::kLayer) Vector(name + ".bias", module + ".bias", {size});
  }

  // The matrix `name` holds the outputs of each of `parts` in turn.
  void Linear(const std::string& name, int inputs, const std::vector<WantedMatrix>& parts) {
    int outputs = 0;
    for (const WantedMatrix& part : parts) outputs += part.outputs;
    const Tensor* weight = TakeWeights(name + ".weight", {outputs, inputs});
    if (weight == nullptr) return;
    const Tensor* scale = TakeScales(name, *weight, 1);
    const bool biased = parts[0].needs_bias || Has(name + ".bias");
    const Tensor* bias = biased ? TakeFloats(name + ".bias", {outputs}) : nullptr;
    for (int first = 0; const WantedMatrix& part : parts) {
      translated_[part.module + ".weight"] = GgufRows(*weight, first, part.outputs);
      if (scale != nullptr) translated_[part.module + ".scale"] = *scale;
      if (bias != nullptr) {
        translated_[part.module + ".bias"] =
            VectorInOriginalOrder(Elements(*bias, first, part.outputs), part.order);
      }
      if (!part.order.is_original()) {
        architecture_.stored_orders[part.module] = {MatrixAxis::kOutputs, part.order};
      }
      first += part.outputs;
    }
  }

  // Matrices that read the residual, and are stored either apart or as one.
  void JoinedOrApart(const std::string& joined, const std::vector<std::string>& apart,
                     const std::vector<WantedMatrix>& parts) {
    if (Has(block_ + joined + ".weight")) return Linear(block_ + joined, spec_.hidden_size, parts);
    for (size_t i = 0; i < parts.size(); ++i) {
      Linear(block_ + apart[i], spec_.hidden_size, {parts[i]});
    }
  }

  void TranslateOuter() {
    const int hidden = spec_.hidden_size;
    const std::string embedding = names_.body + names_.embedding + ".weight";
    if (const Tensor* table = TakeWeights("token_embd.weight", {spec_.vocab_size, hidden})) {
      translated_[embedding] = *table;
    }
    if (!names_.position_embedding.empty()) {
      Vector("position_embd.weight", names_.body + names_.position_embedding + ".weight",
             {spec_.max_context, hidden});
    }
    Norm("output_norm", names_.body + names_.final_norm, hidden);
    if (!architecture_.tied_head) Linear("output", hidden, {{names_.head, spec_.vocab_size}});
  }

  void TranslateLayer(size_t index) {
    block_ = fmt::format("blk.{}.", index);
    layer_ = fmt::format("{}{}{}.", names_.body, names_.layers, index);
    Norm(block_ + "attn_norm", layer_ + names_.mixer_norm, spec_.hidden_size);
    std::visit([&](const auto& mixer) { TranslateMixer(mixer); }, spec_.layers[index].mixer);
    // Qwen3.5 keeps transformers' name for this norm, which elsewhere means an additional one.
    const bool renamed =
        !Has(block_ + "ffn_norm.weight") && Has(block_ + "post_attention_norm.weight");
    Norm(block_ + (renamed ? "post_attention_norm" : "ffn_norm"), layer_ + names_.ffn_norm,
         spec_.hidden_size);
    if (spec_.layers[index].has_experts) {
      TranslateExperts(architecture_.ffn_sizes[index]);
    } else {
      TranslateFeedForward(architecture_.ffn_sizes[index]);
    }
  }

  void TranslateMixer(const AttentionSpec& attention) {
    const auto [heads, kv_heads, head_dim] = attention.heads;
    const int queries = heads * head_dim * (attention.gated ? 2 : 1);
    const int keys = kv_heads * head_dim;
    const bool biased = architecture_.biases.qkv;
    const StoredOrder pairs = {.rows = model_.pairs_rotated_channels ? 2 : 1,
                               .columns = head_dim / 2};
    if (names_.fused_qkv.empty()) {
      JoinedOrApart("attn_qkv", {"attn_q", "attn_k", "attn_v"},
                    {{layer_ + names_.query, queries, biased, pairs},
                     {layer_ + names_.key, keys, biased, pairs},
                     {layer_ + names_.value, keys, biased}});
    } else {
      Linear(block_ + "attn_qkv", spec_.hidden_size,
             {{layer_ + names_.fused_qkv, queries + 2 * keys, biased}});
    }
    if (!names_.query_norm.empty()) {
      Norm(block_ + "attn_q_norm", layer_ + names_.query_norm, head_dim);
      Norm(block_ + "attn_k_norm", layer_ + names_.key_norm, head_dim);
    }
    Linear(block_ + "attn_output", heads * head_dim,
           {{layer_ + names_.attention_output, spec_.hidden_size,
             architecture_.biases.attention_output}});
  }

  // transformers groups the value heads by their key head. The converter deals them out instead.
  void TranslateMixer(const DeltaNetSpec& delta_net) {
    const DeltaShape& shape = delta_net.shape;
    const std::string module = layer_ + "linear_attn.";
    const int channels = shape.conv_channels();
    const StoredOrder heads = {0, shape.key_heads, shape.value_heads / shape.key_heads, 1};
    const StoredOrder values = {0, heads.rows, heads.columns, shape.value_dim};
    const StoredOrder qkv = {channels - shape.values(), heads.rows, heads.columns, shape.value_dim};
    JoinedOrApart("attn_qkv_gate", {"attn_qkv", "attn_gate"},
                  {{module + "in_proj_qkv", channels, false, qkv},
                   {module + "in_proj_z", shape.values(), false, values}});
    JoinedOrApart("ssm_beta_alpha", {"ssm_beta", "ssm_alpha"},
                  {{module + "in_proj_b", shape.value_heads, false, heads},
                   {module + "in_proj_a", shape.value_heads, false, heads}});
    Linear(block_ + "ssm_out", shape.values(), {{module + "out_proj", spec_.hidden_size}});
    architecture_.stored_orders[module + "out_proj"] = {MatrixAxis::kInputs, values};
    Vector(block_ + "ssm_norm.weight", module + "norm.weight", {shape.value_dim});
    Vector(block_ + "ssm_dt.bias", module + "dt_bias", {shape.value_heads}, heads);
    Vector(block_ + "ssm_a", module + "A_log", {shape.value_heads}, heads);
    Vector(block_ + "ssm_conv1d.weight", module + "conv1d.weight", {channels, shape.conv_taps},
           qkv);
    if (!fault_.ok()) return;
    translated_[module + "conv1d.weight"].shape = {channels, 1, shape.conv_taps};

    // ssm_a is -exp(A_log).
    Tensor& rates = translated_[module + "A_log"];
    if (!rates.data) return;
    std::vector<float> logarithms = rates.Floats();
    for (float& rate : logarithms) {
      if (std::isnan(rate) || rate > 0) Fail("has a rate of decay above 0 in " + block_ + "ssm_a");
      rate = std::log(-rate);
    }
    rates = TensorOfFloats(logarithms, rates);
  }

  void TranslateFeedForward(int width) {
    const int hidden = spec_.hidden_size;
    const bool biased = architecture_.biases.ffn;
    if (!names_.gate.empty()) {
      Linear(block_ + "ffn_gate", hidden, {{layer_ + names_.gate, width, biased}});
    }
    Linear(block_ + "ffn_up", hidden, {{layer_ + names_.up, width, biased}});
    Linear(block_ + "ffn_down", width, {{layer_ + names_.down, hidden, biased}});
  }

  // For each expert in turn, `name` holds each of `matrices`, which have the same shape. Files from
  // before April 2024 have a tensor for each expert instead.
  void ExpertMatrices(const std::string& block, const std::string& name,
                      const std::vector<const char*>& matrices, int outputs, int inputs) {
    const int count = spec_.experts.count;
    const std::string stacked = block_ + name + "_exps";
    const auto module = [&](int expert, const char* matrix) {
      return fmt::format("{}experts.{}.{}", block, expert, matrix);
    };
    if (Has(block_ + name + ".0.weight")) {
      for (int expert = 0; expert < count && fault_.ok(); ++expert) {
        const std::string own = fmt::format("{}{}.{}.weight", block_, name, expert);
        if (const Tensor* weight = TakeWeights(own, {outputs, inputs})) {
          translated_[module(expert, matrices[0]) + ".weight"] = *weight;
        }
      }
      return;
    }
    const Tensor* weight =
        TakeWeights(stacked + ".weight", {count, outputs * std::ssize(matrices), inputs});
    if (weight == nullptr) return;
    const Tensor* scales = TakeScales(stacked, *weight, count);
    int64_t first = 0;
    for (int expert = 0; expert < count; ++expert) {
      for (const char* matrix : matrices) {
        translated_[module(expert, matrix) + ".weight"] = GgufRows(*weight, first, outputs);
        if (scales != nullptr) {
          translated_[module(expert, matrix) + ".scale"] = Elements(*scales, expert, 1);
        }
        first += outputs;
      }
    }
  }

  void TranslateExperts(int shared_width) {
    const int hidden = spec_.hidden_size;
    const int width = spec_.experts.width;
    const std::string block = layer_ + names_.expert_blocks.front() + ".";
    Linear(block_ + "ffn_gate_inp", hidden,
           {{block + names_.routers.front(), spec_.experts.count}});
    if (Has(block_ + "ffn_gate_up_exps.weight")) {
      ExpertMatrices(block, "ffn_gate_up", {"gate_proj", "up_proj"}, width, hidden);
    } else {
      ExpertMatrices(block, "ffn_gate", {"gate_proj"}, width, hidden);
      ExpertMatrices(block, "ffn_up", {"up_proj"}, width, hidden);
    }
    ExpertMatrices(block, "ffn_down", {"down_proj"}, hidden, width);
    if (shared_width == 0) return;

    const std::string shared = block + "shared_expert";
    Linear(block_ + "ffn_gate_shexp", hidden, {{shared + ".gate_proj", shared_width}});
    Linear(block_ + "ffn_up_shexp", hidden, {{shared + ".up_proj", shared_width}});
    Linear(block_ + "ffn_down_shexp", shared_width, {{shared + ".down_proj", hidden}});
    // ggml takes a vector for a matrix of one row, so writers store either.
    const std::string gate = block_ + "ffn_gate_inp_shexp.weight";
    const bool is_vector = Has(gate) && stored_.at(gate).shape.size() == 1;
    if (const Tensor* row =
            TakeWeights(gate, is_vector ? TensorShape{hidden} : TensorShape{1, hidden})) {
      translated_[shared + "_gate.weight"] = GgufRows(*row, 0, 1);
    }
  }

  // Llama 3's scaling has no keys. It is stored as a divisor for each frequency.
  void ApplyRopeFactors() {
    const std::string name = "rope_freqs.weight";
    for (LayerSpec& layer : spec_.layers) {
      auto* attention = std::get_if<AttentionSpec>(&layer.mixer);
      if (attention == nullptr || !Has(name)) continue;
      std::vector<float>& frequencies = attention->rotary.frequencies;
      const Tensor* tensor = TakeFloats(name, {std::ssize(frequencies)});
      if (tensor == nullptr || !tensor->data || frequencies.empty()) return;
      for (size_t pair = 0; const float divisor : tensor->Floats()) {
        if (!std::isnormal(divisor) || divisor < 0) {
          return Fail(fmt::format("has the divisor {} in {}", divisor, name));
        }
        frequencies[pair++] /= divisor;
      }
    }
  }

  void RefuseLeftovers() {
    // For programs that also round activations or the KV cache, and a table that RoPE recomputes.
    constexpr std::array kUnneeded = {".input_scale", ".k_scale", ".v_scale", ".attn_rot_embd",
                                      ".attn_rot_embd.weight"};
    std::set<std::string, std::less<>> drafts;
    for (int draft = 0; draft < model_.draft_layers; ++draft) {
      drafts.insert(fmt::format("blk.{}", spec_.layers.size() + draft));
    }
    for (const auto& entry : stored_) {
      const std::string_view name = entry.first;
      if (taken_.contains(&entry.second) || drafts.contains(name.substr(0, name.find('.', 4))) ||
          std::ranges::any_of(kUnneeded, [&](const char* end) { return name.ends_with(end); })) {
        continue;
      }
      return Fail(
          fmt::format("has the tensor {}, which is not supported in a {} model with its keys",
                      Excerpt(name), spec_.family),
          "use a model without it");
    }
  }

  const TensorMap& stored_;
  const GgufModel& model_;
  Architecture& architecture_;
  ModelSpec& spec_;
  const ModuleNames& names_;
  std::string block_;  // "blk.3."
  std::string layer_;  // "model.layers.3."
  std::set<const Tensor*> taken_;
  TensorMap translated_;
  absl::Status fault_;
};

}  // namespace

absl::StatusOr<TensorMap> TranslateGgufTensors(const GgufCheckpoint& checkpoint, GgufModel& model) {
  absl::StatusOr<TensorMap> tensors = TensorTranslator(checkpoint.tensors, model).Translate();
  SPILLWAY_RETURN_IF_ERROR(CheckUnchanged(checkpoint.files));
  if (!tensors.ok()) return InvalidArgument("{} {}", checkpoint.name, MessageOf(tensors.status()));
  return tensors;
}

}  // namespace spillway
