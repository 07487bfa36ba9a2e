#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/message_text.h"
#include "engine/layers/config_keys.h"
#include "engine/models/families/families.h"
#include "engine/models/gguf/gguf_keys.h"
#include "engine/models/gguf/gguf_model.h"

namespace spillway {
namespace {

// Writes the config.json that a file's keys stand for.
class ConfigWriter {
 public:
  ConfigWriter(const GgufCheckpoint& checkpoint, std::string_view architecture)
      : keys(checkpoint.header, architecture), tensors_(checkpoint.tensors) {}

  // An error about `name` will speak of `key` instead.
  void Set(const char* name, std::string_view key, nlohmann::json value) {
    config[name] = std::move(value);
    spellings[name] = keys.FullName(key);
  }
  int CopyCount(const char* name, std::string_view key) {
    const int count = keys.RequiredCount(key);
    Set(name, key, count);
    return count;
  }
  void CopyNumber(const char* name, std::string_view key) {
    const std::optional<double> number = keys.Number(key);
    if (!number) keys.RejectAsCorrupt(key, "is missing");
    Set(name, key, number.value_or(0));
  }
  void CopyToRope(const char* name, std::string_view key) {
    if (const std::optional<double> number = keys.Number(key)) rope()[name] = *number;
    spellings[name] = keys.FullName(key);
  }
  nlohmann::json& rope() { return config["rope_parameters"]; }

  [[nodiscard]] const Tensor* FindTensor(std::string_view name) const {
    const auto entry = tensors_.find(name);
    return entry == tensors_.end() ? nullptr : &entry->second;
  }

  GgufKeys keys;
  nlohmann::json config = nlohmann::json::object();
  ConfigFile::Spellings spellings;
  int layers = 0;
  int draft_layers = 0;
  int head_dim = 0;
  int experts = 0;

 private:
  const TensorMap& tensors_;
};

void WriteCommonKeys(ConfigWriter& writer) {
  GgufKeys& keys = writer.keys;
  const int blocks = keys.RequiredCount("block_count");
  writer.draft_layers = keys.Count("nextn_predict_layers").value_or(0);
  writer.layers = blocks - writer.draft_layers;
  if (writer.layers < 1 || blocks > kMaxLayers) {
    keys.RejectAsCorrupt("block_count", fmt::format("gives {} layers", writer.layers));
    writer.layers = 1;
  }
  writer.config["num_hidden_layers"] = writer.layers;
  writer.CopyCount("max_position_embeddings", "context_length");
  const int hidden = writer.CopyCount("hidden_size", "embedding_length");
  const int heads = writer.CopyCount("num_attention_heads", "attention.head_count");
  writer.head_dim = keys.Count("attention.key_length").value_or(hidden / heads);
  writer.Set("head_dim", "attention.key_length", writer.head_dim);
  writer.Set("num_key_value_heads", "attention.head_count_kv",
             keys.Count("attention.head_count_kv").value_or(heads));
  writer.experts = keys.Count("expert_count").value_or(0);

  const Tensor* embedding = writer.FindTensor("token_embd.weight");
  const int64_t rows = embedding == nullptr ? 0 : embedding->MatrixSize(0);
  // Without rows, the check of the tensors says what is wrong.
  writer.Set("vocab_size", "vocab_size",
             keys.Count("vocab_size").value_or(std::max<int64_t>(rows, 1)));
  writer.config["tie_word_embeddings"] = writer.FindTensor("output.weight") == nullptr;

  keys.ExpectNeutral("attention.value_length", {1.0 * writer.head_dim});
  keys.ExpectNeutral("embedding_length_out", {1.0 * hidden});
  keys.ExpectNeutral("attention.causal", {1});
  keys.ExpectNeutral("attention.rope_pattern", {1});
  for (const char* key :
       {"pooling_type", "use_parallel_residual", "attention.max_alibi_bias", "attention.clamp_kqv",
        "attention.temperature_scale", "attn_logit_softcapping", "final_logit_softcapping",
        "n_deepstack_layers", "leading_dense_block_count"}) {
    keys.ExpectNeutral(key, {0});
  }
  // The first is a label. The others size tensors, which are checked themselves.
  for (const char* start :
       {"tensor_data_layout", "vocab_size_unpadded", "ssm.conv_kernel", "ssm.inner_size",
        "ssm.state_size", "ssm.time_step_rank", "ssm.group_count", "expert_shared_"}) {
    keys.Ignore(start);
  }
  if (writer.experts == 0) keys.Ignore("expert_");
}

void WriteYarnKeys(ConfigWriter& writer) {
  GgufKeys& keys = writer.keys;
  writer.CopyToRope("original_max_position_embeddings", "rope.scaling.original_context_length");
  writer.CopyToRope("beta_fast", "rope.scaling.yarn_beta_fast");
  writer.CopyToRope("beta_slow", "rope.scaling.yarn_beta_slow");
  writer.rope()["truncate"] = keys.Number("rope.scaling.yarn_truncate") != 0.0;
  // The converter writes two settings to this key: transformers' attention_factor, and a correction
  // to it that other programs read. Only the first is 1 or more. Like llama.cpp and transformers,
  // this passes over the second.
  constexpr std::string_view kAttention = "rope.scaling.yarn_attn_factor";
  if (keys.Number(kAttention).value_or(0) >= 1) writer.CopyToRope("attention_factor", kAttention);
  keys.ExpectNeutral("rope.scaling.yarn_ext_factor", {1, -1});
  keys.ExpectNeutral("rope.scaling.yarn_log_multiplier", {0});
}

// A config.json may state its context before linear scaling, but context_length is the one after
// it.
void WriteUnscaledContext(ConfigWriter& writer, double factor) {
  const double unscaled = std::floor(writer.keys.RequiredCount("context_length") / factor);
  if (factor > 1) writer.rope()["original_max_position_embeddings"] = std::max(1.0, unscaled);
}

void WriteRopeKeys(ConfigWriter& writer) {
  GgufKeys& keys = writer.keys;
  writer.rope()["rope_theta"] = 10000;
  writer.CopyToRope("rope_theta", "rope.freq_base");
  keys.ExpectNeutral("rope.scaling.attn_factor", {1});
  // Text has the same position in each section.
  keys.Ignore("rope.dimension_sections");

  const std::string type = keys.String("rope.scaling.type").value_or("linear");
  const char* factor_key =
      keys.Has("rope.scaling.factor") ? "rope.scaling.factor" : "rope.scale_linear";
  if (type != "none" && type != "linear" && type != "yarn") {
    keys.RejectAsUnsupported("rope.scaling.type", fmt::format("is \"{}\"", Excerpt(type)));
  } else if (type != "none" && keys.Number(factor_key).value_or(0) != 0) {
    writer.rope()["rope_type"] = type;
    writer.CopyToRope("factor", factor_key);
    if (type == "yarn") WriteYarnKeys(writer);
    if (type == "linear") WriteUnscaledContext(writer, *keys.Number(factor_key));
  }
  // Any of these that is still unread belongs to another kind of scaling.
  if (!writer.rope().contains("truncate")) keys.Ignore("rope.scaling.yarn_");
  for (const char* start : {"rope.scale_linear", "rope.scaling.factor",
                            "rope.scaling.original_context_length", "rope.scaling.finetuned"}) {
    keys.Ignore(start);
  }
}

// Older files have no key for the width, which is then that of the tensor `down`'s rows.
void WriteExpertWidth(ConfigWriter& writer, const char* name, std::string_view key,
                      std::string_view down) {
  int64_t width = writer.keys.Count(key).value_or(0);
  for (int layer = 0; width == 0 && layer < writer.layers; ++layer) {
    const Tensor* tensor = writer.FindTensor(fmt::format("blk.{}.{}.weight", layer, down));
    if (tensor != nullptr && !tensor->shape.empty()) width = tensor->shape.back();
  }
  writer.Set(name, key, width);
}

void WriteExpertKeys(ConfigWriter& writer, bool normalises_weights) {
  GgufKeys& keys = writer.keys;
  writer.CopyCount("num_local_experts", "expert_count");
  writer.CopyCount("num_experts_per_tok", "expert_used_count");
  writer.config["norm_topk_prob"] = normalises_weights;
  keys.ExpectNeutral("expert_weights_norm", {normalises_weights ? 1.0 : 0.0});
  // 0 is unset, and gating function 1 is softmax.
  for (const char* key : {"expert_weights_scale", "expert_gating_func", "expert_group_count",
                          "expert_group_used_count"}) {
    keys.ExpectNeutral(key, {0, 1});
  }
}

// For each layer, `name` if the list flags it and otherwise full_attention.
void WriteLayerTypes(ConfigWriter& writer, std::string_view key, const std::vector<int64_t>& flags,
                     const char* name) {
  if (std::ssize(flags) != writer.layers + writer.draft_layers) {
    return writer.keys.RejectAsCorrupt(key, "does not have an entry for each block");
  }
  for (int layer = 0; layer < writer.layers; ++layer) {
    writer.config["layer_types"].push_back(flags[layer] != 0 ? name : "full_attention");
  }
}

// Returns whether any layer may have a window.
bool WriteWindowKeys(ConfigWriter& writer) {
  constexpr std::string_view kPattern = "attention.sliding_window_pattern";
  const int window = writer.keys.Count("attention.sliding_window").value_or(0);
  writer.config["sliding_window"] = window;
  writer.config["use_sliding_window"] = window > 0;
  if (const std::vector<int64_t>* listed = writer.keys.List(kPattern)) {
    WriteLayerTypes(writer, kPattern, *listed, "sliding_attention");
    return window > 0;
  }
  // The last layer of each period sees all tokens.
  const int period = writer.keys.Count(kPattern).value_or(0);
  for (int layer = 1; layer <= writer.layers; ++layer) {
    const bool slides = period == 0 || layer % period != 0;
    writer.config["layer_types"].push_back(slides ? "sliding_attention" : "full_attention");
  }
  return window > 0;
}

void WriteLlamaLikeKeys(ConfigWriter& writer, bool has_dense_layers) {
  writer.CopyNumber("rms_norm_eps", "attention.layer_norm_rms_epsilon");
  if (has_dense_layers || writer.keys.Count("feed_forward_length").value_or(0) > 0) {
    writer.CopyCount("intermediate_size", "feed_forward_length");
  }
  const std::string activation = writer.keys.String("hidden_activation").value_or("silu");
  if (activation != "silu") {
    writer.keys.RejectAsUnsupported("hidden_activation",
                                    fmt::format("is \"{}\"", Excerpt(activation)));
  }
  WriteRopeKeys(writer);
}

// As in Mixtral, whose experts have the width of a dense block.
void WriteMixtralLikeKeys(ConfigWriter& writer) {
  WriteLlamaLikeKeys(writer, /*has_dense_layers=*/true);
  writer.keys.ExpectNeutral("rope.dimension_count", {1.0 * writer.head_dim});
  if (writer.experts == 0) return;
  WriteExpertKeys(writer, /*normalises_weights=*/true);
  writer.keys.ExpectNeutral("expert_feed_forward_length",
                            {0, 1.0 * writer.keys.RequiredCount("feed_forward_length")});
}

// Each of the following writes the keys of one architecture, and returns its model_type.

const char* WriteLlama(ConfigWriter& writer) {
  WriteMixtralLikeKeys(writer);
  const bool slides = WriteWindowKeys(writer);
  if (writer.experts > 0) return "mixtral";
  return slides ? "mistral" : "llama";
}

const char* WriteGranite(ConfigWriter& writer) {
  GgufKeys& keys = writer.keys;
  keys.ExpectNeutral("rope.scaling.finetuned", {1});  // 0 switches RoPE off
  WriteMixtralLikeKeys(writer);
  const auto copy = [&](const char* name, std::string_view key, double unset) {
    const double value = keys.Number(key).value_or(0);
    writer.Set(name, key, value == 0 ? unset : value);
  };
  copy("attention_multiplier", "attention.scale", 1 / std::sqrt(std::max(writer.head_dim, 1)));
  copy("embedding_multiplier", "embedding_scale", 1);
  copy("residual_multiplier", "residual_scale", 1);
  copy("logits_scaling", "logit_scale", 1);
  keys.Ignore("deepstack_mapping");  // where images enter
  return writer.experts > 0 ? "granitemoe" : "granite";
}

void WriteQwenKeys(ConfigWriter& writer, bool has_dense_layers) {
  WriteLlamaLikeKeys(writer, has_dense_layers);
  writer.keys.ExpectNeutral("rope.dimension_count", {1.0 * writer.head_dim});
  WriteWindowKeys(writer);
}

void WriteQwenExpertKeys(ConfigWriter& writer, bool normalises_weights) {
  const bool stated = writer.keys.Number("expert_weights_norm").value_or(normalises_weights) != 0;
  WriteExpertKeys(writer, stated);
  WriteExpertWidth(writer, "moe_intermediate_size", "expert_feed_forward_length", "ffn_down_exps");
  WriteExpertWidth(writer, "shared_expert_intermediate_size", "expert_shared_feed_forward_length",
                   "ffn_down_shexp");
}

const char* WriteQwen2(ConfigWriter& writer) {
  WriteQwenKeys(writer, /*has_dense_layers=*/true);
  return "qwen2";
}

const char* WriteQwen2Moe(ConfigWriter& writer) {
  WriteQwenKeys(writer, /*has_dense_layers=*/false);
  WriteQwenExpertKeys(writer, /*normalises_weights=*/false);
  return "qwen2_moe";
}

const char* WriteQwen3(ConfigWriter& writer) {
  WriteQwenKeys(writer, /*has_dense_layers=*/true);
  return "qwen3";
}

const char* WriteQwen3Moe(ConfigWriter& writer) {
  WriteQwenKeys(writer, /*has_dense_layers=*/false);
  WriteQwenExpertKeys(writer, /*normalises_weights=*/true);
  return "qwen3_moe";
}

void WriteQwen35Keys(ConfigWriter& writer, bool has_dense_layers) {
  GgufKeys& keys = writer.keys;
  WriteLlamaLikeKeys(writer, has_dense_layers);
  const int rotated = keys.Count("rope.dimension_count").value_or(writer.head_dim);
  if (rotated % 2 != 0 || rotated > writer.head_dim) {
    keys.RejectAsCorrupt("rope.dimension_count", "is odd, or wider than a head");
  }
  // The family rounds down, so half a channel more keeps the count exact.
  writer.rope()["partial_rotary_factor"] =
      std::min(1.0, (rotated + 0.5) / std::max(writer.head_dim, 1));

  writer.CopyCount("linear_conv_kernel_dim", "ssm.conv_kernel");
  writer.CopyCount("linear_key_head_dim", "ssm.state_size");
  writer.CopyCount("linear_num_key_heads", "ssm.group_count");
  const int heads = writer.CopyCount("linear_num_value_heads", "ssm.time_step_rank");
  const int values = keys.RequiredCount("ssm.inner_size");
  if (values % heads != 0) keys.RejectAsCorrupt("ssm.inner_size", "is not a whole number of heads");
  writer.Set("linear_value_head_dim", "ssm.inner_size a head", values / heads);
  writer.Set("full_attention_interval", "full_attention_interval",
             keys.Count("full_attention_interval").value_or(4));
  if (const std::vector<int64_t>* listed = keys.List("attention.recurrent_layers")) {
    WriteLayerTypes(writer, "attention.recurrent_layers", *listed, "linear_attention");
  }
}

const char* WriteQwen35(ConfigWriter& writer) {
  WriteQwen35Keys(writer, /*has_dense_layers=*/true);
  return "qwen3_5_text";
}

const char* WriteQwen35Moe(ConfigWriter& writer) {
  WriteQwen35Keys(writer, /*has_dense_layers=*/false);
  writer.keys.ExpectNeutral("expert_weights_norm", {1});
  WriteQwenExpertKeys(writer, /*normalises_weights=*/true);
  return "qwen3_5_moe_text";
}

const char* WriteGpt2(ConfigWriter& writer) {
  writer.CopyCount("n_inner", "feed_forward_length");
  writer.CopyNumber("layer_norm_epsilon", "attention.layer_norm_epsilon");
  writer.spellings["n_head"] = writer.keys.FullName("attention.head_count");
  return "gpt2";
}

struct GgufArchitecture {
  std::string_view name;  // general.architecture
  const char* (*write)(ConfigWriter&);
  bool pairs_rotated_channels = false;
};

constexpr std::array kGgufArchitectures = {
    GgufArchitecture{"llama", WriteLlama, true},  // also Mistral and Mixtral
    GgufArchitecture{"mistral3", WriteLlama, true},
    GgufArchitecture{"granite", WriteGranite, true},
    GgufArchitecture{"granitemoe", WriteGranite, true},
    GgufArchitecture{"qwen2", WriteQwen2},
    GgufArchitecture{"qwen2moe", WriteQwen2Moe},
    GgufArchitecture{"qwen3", WriteQwen3},
    GgufArchitecture{"qwen3moe", WriteQwen3Moe},
    GgufArchitecture{"qwen35", WriteQwen35},
    GgufArchitecture{"qwen35moe", WriteQwen35Moe},
    GgufArchitecture{"gpt2", WriteGpt2},
};

absl::StatusOr<const GgufArchitecture*> FindGgufArchitecture(const GgufCheckpoint& checkpoint) {
  const auto* name = checkpoint.header.Find<std::string>("general.architecture");
  std::string known;
  for (const GgufArchitecture& architecture : kGgufArchitectures) {
    if (name != nullptr && *name == architecture.name) return &architecture;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", architecture.name);
  }
  const std::string cause =
      name == nullptr ? "is missing" : fmt::format("\"{}\" is not supported", Excerpt(*name));
  return InvalidArgument("{}: general.architecture {}; use a model of one of {}", checkpoint.name,
                         cause, known);
}

}  // namespace

absl::StatusOr<GgufModel> TranslateGgufKeys(const GgufCheckpoint& checkpoint) {
  SPILLWAY_ASSIGN_OR_RETURN(const GgufArchitecture* known, FindGgufArchitecture(checkpoint));
  ConfigWriter writer(checkpoint, known->name);
  WriteCommonKeys(writer);
  const char* model_type = known->write(writer);
  writer.config["model_type"] = model_type;
  if (!writer.config.contains("num_local_experts")) writer.keys.ExpectNeutral("expert_count", {0});
  if (const absl::Status fault = writer.keys.status(); !fault.ok()) {
    return InvalidArgument("{}: {}", checkpoint.name, MessageOf(fault));
  }
  GgufModel model{.pairs_rotated_channels = known->pairs_rotated_channels,
                  .draft_layers = writer.draft_layers};
  SPILLWAY_ASSIGN_OR_RETURN(model.architecture,
                            ReadArchitecture(ConfigFile::FromJson(
                                checkpoint.name, std::move(writer.config), writer.spellings)));
  // The converter has added 1 to such norms, and has transposed such layers.
  model.architecture.zero_centred_norms = false;
  model.architecture.transposed_layers = false;
  return model;
}

}  // namespace spillway
