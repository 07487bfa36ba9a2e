#include "tests/unit/support/checkpoint_fixtures.h"

#include <array>
#include <cstdlib>
#include <fstream>
#include <numeric>
#include <sstream>
#include <utility>

namespace spillway {
namespace {

// Expert e's gate, up and down count from 10e + 1, 10e + 2 and 10e + 3.
void AddToyExperts(const std::string& block, const std::array<const char*, 3>& names,
                   RawTensors& tensors) {
  tensors[block + "gate.weight"] = CountingTensor({ToyModel::kExperts, ToyModel::kHidden}, 100);
  for (int expert = 0; expert < ToyModel::kExperts; ++expert) {
    for (int part = 0; part < 3; ++part) {
      std::vector shape = {ToyModel::kExpertWidth, ToyModel::kHidden};
      if (part == 2) std::swap(shape[0], shape[1]);
      tensors[fmt::format("{}experts.{}.{}.weight", block, expert, names[part])] =
          CountingTensor(shape, static_cast<float>(10 * expert + part + 1));
    }
  }
}

}  // namespace

TempFolder::TempFolder() {
  std::string name = std::filesystem::temp_directory_path() / "spillway-loading-XXXXXX";
  SPILLWAY_CHECK(mkdtemp(name.data()) != nullptr);
  path_ = name;
}

TempFolder::~TempFolder() { std::filesystem::remove_all(path_); }

std::filesystem::path TempFolder::Write(const std::string& name, const std::string& content) const {
  std::filesystem::create_directories((path_ / name).parent_path());
  std::ofstream(path_ / name, std::ios::binary) << content;
  return path_ / name;
}

std::string TempFolder::Read(const std::string& name) const {
  std::ostringstream content;
  content << std::ifstream(path_ / name, std::ios::binary).rdbuf();
  return content.str();
}

RawTensor FloatTensor(std::vector<int> shape, const std::vector<float>& values) {
  const auto* bytes = reinterpret_cast<const char*>(values.data());
  return {"F32", std::move(shape), {bytes, bytes + 4 * values.size()}};
}

RawTensor WordTensor(std::vector<int> shape, const std::vector<uint32_t>& values) {
  const auto* bytes = reinterpret_cast<const char*>(values.data());
  return {"I32", std::move(shape), {bytes, bytes + 4 * values.size()}};
}

RawTensor CountingTensor(std::vector<int> shape, float first) {
  std::vector<float> values(std::accumulate(shape.begin(), shape.end(), 1, std::multiplies()));
  std::iota(values.begin(), values.end(), first);
  return FloatTensor(std::move(shape), values);
}

std::string JsonObject(const JsonMembers& fields) {
  std::string text;
  for (const auto& [key, value] : fields) {
    text += fmt::format("{}\"{}\": {}", text.empty() ? "" : ", ", key, value);
  }
  return "{" + text + "}";
}

std::string WithHeader(const std::string& header, const std::string& data) {
  std::string length;
  for (int byte = 0; byte < 8; ++byte) length += static_cast<char>(header.size() >> (8 * byte));
  return length + header + data;
}

std::string SafetensorsBytes(const RawTensors& tensors, size_t misalignment) {
  JsonMembers entries = {{"__metadata__", R"({"format": "pt"})"}};
  std::string data;
  for (const auto& [name, tensor] : tensors) {
    std::string sizes;
    for (const int size : tensor.shape) sizes += (sizes.empty() ? "" : ",") + std::to_string(size);
    entries[name] = fmt::format(R"({{"dtype": "{}", "shape": [{}], "data_offsets": [{}, {}]}})",
                                tensor.type, sizes, data.size(), data.size() + tensor.bytes.size());
    data += tensor.bytes;
  }
  std::string header = JsonObject(entries);
  while (header.size() % 8 != misalignment) header += ' ';
  return WithHeader(header, data);
}

ToyModel ToyModel::Llama() {
  ToyModel model;
  model.config = {{"model_type", R"("llama")"},
                  {"vocab_size", std::to_string(kVocabulary)},
                  {"hidden_size", std::to_string(kHidden)},
                  {"intermediate_size", std::to_string(kFfn)},
                  {"num_hidden_layers", "2"},
                  {"num_attention_heads", "4"},
                  {"num_key_value_heads", "2"}};
  float first = 0;
  const auto add = [&](const std::string& module, std::vector<int> shape) {
    model.tensors[module + ".weight"] = CountingTensor(std::move(shape), ++first);
  };
  add("model.embed_tokens", {kVocabulary, kHidden});
  add("lm_head", {kVocabulary, kHidden});
  add("model.norm", {kHidden});
  for (const std::string layer : {"model.layers.0.", "model.layers.1."}) {
    add(layer + "input_layernorm", {kHidden});
    add(layer + "post_attention_layernorm", {kHidden});
    add(layer + "self_attn.q_proj", {kHidden, kHidden});
    add(layer + "self_attn.k_proj", {kHidden / 2, kHidden});
    add(layer + "self_attn.v_proj", {kHidden / 2, kHidden});
    add(layer + "self_attn.o_proj", {kHidden, kHidden});
    add(layer + "mlp.gate_proj", {kFfn, kHidden});
    add(layer + "mlp.up_proj", {kFfn, kHidden});
    add(layer + "mlp.down_proj", {kHidden, kFfn});
  }
  return model;
}

ToyModel ToyModel::Mixtral() {
  ToyModel model = Llama();
  model.config["model_type"] = R"("mixtral")";
  model.config["intermediate_size"] = std::to_string(kExpertWidth);
  model.config["num_local_experts"] = std::to_string(kExperts);
  for (const std::string layer : {"model.layers.0.", "model.layers.1."}) {
    model.Drop(layer + "mlp.");
    AddToyExperts(layer + "block_sparse_moe.", {"w1", "w3", "w2"}, model.tensors);
  }
  return model;
}

ToyModel ToyModel::FusedMixtral() {
  ToyModel toy = Mixtral();
  RawTensor gate_up{"F32", {kExperts, 2 * kExpertWidth, kHidden}};
  RawTensor down{"F32", {kExperts, kHidden, kExpertWidth}};
  for (int expert = 0; expert < kExperts; ++expert) {
    const std::string module = fmt::format("model.layers.1.block_sparse_moe.experts.{}.", expert);
    gate_up.bytes += toy.tensors[module + "w1.weight"].bytes;
    gate_up.bytes += toy.tensors[module + "w3.weight"].bytes;
    down.bytes += toy.tensors[module + "w2.weight"].bytes;
  }
  toy.tensors["model.layers.1.mlp.experts.gate_up_proj"] = gate_up;
  toy.tensors["model.layers.1.mlp.experts.down_proj"] = down;
  toy.tensors["model.layers.1.mlp.gate.weight"] =
      toy.tensors["model.layers.1.block_sparse_moe.gate.weight"];
  toy.Drop("model.layers.1.block_sparse_moe.");
  return toy;
}

ToyModel ToyModel::Qwen2Moe() {
  ToyModel model = Llama();
  model.config["model_type"] = R"("qwen2_moe")";
  model.config.insert({{"num_experts", std::to_string(kExperts)},
                       {"num_experts_per_tok", "2"},
                       {"moe_intermediate_size", std::to_string(kExpertWidth)},
                       {"shared_expert_intermediate_size", std::to_string(kSharedWidth)},
                       {"mlp_only_layers", "[0]"},
                       {"qkv_bias", "false"}});
  const std::string block = "model.layers.1.mlp.";
  model.Drop(block);
  AddToyExperts(block, {"gate_proj", "up_proj", "down_proj"}, model.tensors);
  const std::string shared = block + "shared_expert";
  model.tensors[shared + ".gate_proj.weight"] = CountingTensor({kSharedWidth, kHidden}, -1);
  model.tensors[shared + ".up_proj.weight"] = CountingTensor({kSharedWidth, kHidden}, -2);
  model.tensors[shared + ".down_proj.weight"] = CountingTensor({kHidden, kSharedWidth}, -3);
  model.tensors[shared + "_gate.weight"] = CountingTensor({1, kHidden}, -4);
  return model;
}

void ToyModel::Drop(const std::string& prefix) {
  std::erase_if(tensors, [&](const auto& entry) { return entry.first.starts_with(prefix); });
}

ToyModel ToyModel::Gpt2(const std::string& prefix) {
  ToyModel model;
  model.config = {{"model_type", R"("gpt2")"},
                  {"vocab_size", std::to_string(kVocabulary)},
                  {"n_embd", std::to_string(kHidden)},
                  {"n_positions", "6"},
                  {"n_layer", "2"},
                  {"n_head", "2"}};
  const auto add = [&](const std::string& module, std::vector<int> shape) {
    model.tensors[prefix + module + ".bias"] = CountingTensor({shape.back()});
    model.tensors[prefix + module + ".weight"] = CountingTensor(std::move(shape), 0);
  };
  model.tensors[prefix + "wte.weight"] = CountingTensor({kVocabulary, kHidden});
  model.tensors[prefix + "wpe.weight"] = CountingTensor({6, kHidden});
  add("ln_f", {kHidden});
  for (const std::string layer : {"h.0.", "h.1."}) {
    add(layer + "ln_1", {kHidden});
    add(layer + "ln_2", {kHidden});
    add(layer + "attn.c_attn", {kHidden, 3 * kHidden});
    add(layer + "attn.c_proj", {kHidden, kHidden});
    add(layer + "mlp.c_fc", {kHidden, 4 * kHidden});
    add(layer + "mlp.c_proj", {4 * kHidden, kHidden});
    model.tensors[prefix + layer + "attn.bias"] = CountingTensor({1, 1, 6, 6});  // the causal mask
  }
  return model;
}

void ToyModel::WriteTo(const TempFolder& folder) const {
  folder.Write("config.json", JsonObject(config));
  folder.Write("model.safetensors", SafetensorsBytes(tensors));
  for (const auto& [name, content] : other_files) folder.Write(name, content);
}

absl::StatusOr<OpenedModel> ToyModel::Open() const {
  const TempFolder folder;  // open files outlive their names
  WriteTo(folder);
  return OpenModel(folder.path());
}

std::vector<float> Decoded(const Matrix& matrix) {
  const size_t inputs = InputsOf(matrix);
  std::vector<float> values(OutputsOf(matrix) * inputs);
  for (int output = 0; output < OutputsOf(matrix); ++output) {
    DecodeRow(matrix, output, &values[output * inputs]);
  }
  return values;
}

}  // namespace spillway
