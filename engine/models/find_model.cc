#include "engine/models/find_model.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/message_text.h"
#include "engine/checkpoint/weights_names.h"
#include "engine/layers/experts/experts.h"
#include "engine/layers/feed_forward/feed_forward.h"
#include "engine/layers/mixer.h"
#include "engine/weights/weight_finder.h"

namespace spillway {
namespace {

bool SameTensor(const Tensor& left, const Tensor& right) {
  if (left.type != right.type || left.shape != right.shape || !left.FloatType()) return false;
  if (left.data == right.data && !left.strided && !right.strided) return true;
  return std::memcmp(left.Aligned().get(), right.Aligned().get(), left.bytes) == 0;
}

// What comes before the text model's names: "model.language_model.".
std::string FindBody(const ModuleNames& names, const TensorLookup& lookup) {
  if (lookup.AnyStartsWith(names.layers)) return "";
  if (names.other_parts.empty()) return names.body;
  // Any layer will do, so that a missing one is reported under its own name.
  for (const std::string_view name : lookup.NamesEndingIn(names.mixer_norm + ".weight")) {
    const size_t dot = name.rfind("." + names.layers);
    if (dot != name.npos && !names.IsInOtherPart(name)) return std::string(name.substr(0, dot + 1));
  }
  return names.body;
}

// Beside a nested body, as in "language_model.lm_head", or else at the top.
std::string FindHeadModule(const std::string& body, const WeightFinder& finder) {
  const ModuleNames& names = finder.names;
  if (!body.ends_with("." + names.body)) return names.head;
  const std::string beside = body.substr(0, body.size() - names.body.size()) + names.head;
  return finder.lookup.AnyStartsWith(beside + ".") ? beside : names.head;
}

StoredMatrix FindTable(const std::string& module, int rows, bool takes_blocks,
                       WeightFinder& finder) {
  StoredMatrix table = finder.Weights({module, rows, finder.spec.hidden_size});
  if (!table.format.dense() && !(takes_blocks && table.format.block)) {
    finder.lookup.Refuse(
        InvalidArgument("{} is quantized; use a copy with dense embeddings", module));
  }
  return table;
}

// A tied pair may be stored under either name or under both. A head that is stored and differs
// from the embedding was trained or quantized apart from it, and is used.
void FindEmbeddingAndHead(const std::string& body, WeightFinder& finder, StoredModel& model) {
  const TensorLookup& lookup = finder.lookup;
  const int vocab_size = finder.spec.vocab_size;
  const std::string embedding = body + finder.names.embedding;
  const std::string module = FindHeadModule(body, finder);
  const Tensor* table = lookup.Peek(embedding + ".weight");
  const Tensor* head = lookup.Peek(module + ".weight");
  const bool tied = finder.architecture.tied_head;
  const bool only_head = tied && table == nullptr && head != nullptr;
  model.embedding =
      FindTable(only_head ? module : embedding, vocab_size, /*takes_blocks=*/true, finder);
  if (tied && !lookup.AnyStartsWith(module + ".")) return;
  const bool repeated = tied && head != nullptr && (only_head || SameTensor(*table, *head));
  const bool has_bias = lookup.Peek(module + ".bias") != nullptr;
  if (repeated && !has_bias) return;
  // safetensors keeps a tied head's bias alone.
  const bool only_bias = tied && lookup.MembersOf(module).size() == 1 && has_bias;
  const bool needs_bias = finder.architecture.biases.head;
  model.head = StoredLinear{
      finder.Weights({only_bias ? embedding : module, vocab_size, finder.spec.hidden_size}),
      finder.Floats(module + ".bias", {vocab_size}, needs_bias), "head", MatrixUse::kSensitive,
      needs_bias};
  finder.formats.push_back(model.head->matrix.format);
}

// Families with Llama's names differ by the norms that they add, as Qwen3 and Gemma do.
bool IsNormInLayer(const std::string& name, const StoredModel& model) {
  return name.ends_with("norm.weight") &&
         std::ranges::any_of(model.layers, [&](const StoredLayer& layer) {
           return name.starts_with(layer.prefix);
         });
}

}  // namespace

StoredModel FindStoredModel(const Architecture& architecture,
                            const QuantizationConfig& quantization, TensorLookup& lookup) {
  const ModelSpec& spec = architecture.spec;
  const ModuleNames& names = architecture.names;
  const std::string body = FindBody(names, lookup);
  WeightFinder finder{architecture, quantization, lookup};
  StoredModel model{.bare = !body.starts_with(names.body) && !body.ends_with("." + names.body)};
  FindEmbeddingAndHead(body, finder, model);
  if (!names.position_embedding.empty()) {
    model.position_embedding = FindTable(body + names.position_embedding, spec.max_context,
                                         /*takes_blocks=*/false, finder);
  }
  for (size_t index = 0; index < spec.layers.size(); ++index) {
    StoredLayer& layer = model.layers.emplace_back();
    layer.prefix = fmt::format("{}{}{}.", body, names.layers, index);
    layer.mixer.norm = finder.Norm(layer.prefix + names.mixer_norm, spec.hidden_size);
    MakeMixer(spec.layers[index])->Find(layer.prefix, finder, layer.mixer);
    layer.ffn.norm = finder.Norm(layer.prefix + names.ffn_norm, spec.hidden_size);
    if (spec.layers[index].has_experts) {
      FindExperts(architecture.ffn_sizes[index], finder, layer);
    } else {
      FindFeedForward(architecture.ffn_sizes[index], finder, layer);
    }
  }
  model.final_norm = finder.Norm(body + names.final_norm, spec.hidden_size);
  model.formats = std::move(finder.formats);
  model.device_bytes = finder.device_bytes;
  return model;
}

bool IsIgnorable(const std::string& unused_name) {
  constexpr std::array kEndings = {
      // Buffers that older versions of transformers saved, a tied head's copy, and an empty index.
      "rotary_emb.inv_freq", ".attn.bias", ".attn.masked_bias", "lm_head.weight", ".g_idx",
      // For programs that also round activations or the KV cache.
      ".input_scale", ".input_zero_point", ".output_scale", ".output_zero_point", ".q_scale",
      ".k_scale", ".v_scale", ".kv_scale", ".prob_scale", ".q_zero_point", ".k_zero_point",
      ".v_zero_point", "k_proj.k_bias", "v_proj.v_bias", ".input_scale_ub", "_proj_input_scale",
      "input_global_scale", ".output_global_scale", ".k_global_scale", ".v_global_scale",
      "activation_scale", "_quantizer._amax"};
  return std::ranges::any_of(kEndings, [&](const char* end) { return unused_name.ends_with(end); });
}

absl::Status CheckForeignTensors(std::vector<std::string> names, const ModuleNames& modules,
                                 const StoredModel& model, std::vector<std::string>& warnings) {
  std::erase_if(names, [&](const std::string& name) { return modules.IsInOtherPart(name); });
  for (const std::string& name : names) {
    if (name.ends_with(".act.scales")) {
      return InvalidArgument("AWQ's scaled activations ({}) are not supported; use a GPTQ copy",
                             Excerpt(name));
    }
    if (name.find(".lora_") != std::string::npos) {
      return InvalidArgument("{} belongs to an adapter; {}", Excerpt(name), kHowToMergeAdapter);
    }
    if (IsNormInLayer(name, model)) {
      return InvalidArgument(
          "{} has no place in a model of this model_type; use the config.json of these weights",
          Excerpt(name));
    }
  }
  if (!names.empty()) {
    warnings.push_back(fmt::format("ignoring {} that config.json does not call for ({})",
                                   CountOf(names.size(), "tensor"), ListExamples(names)));
  }
  return absl::OkStatus();
}

}  // namespace spillway
