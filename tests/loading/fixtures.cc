#include "tests/loading/fixtures.h"

#include <cstdlib>
#include <fstream>
#include <numeric>
#include <sstream>
#include <utility>

namespace spillway {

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

std::string JsonObject(const JsonFields& fields) {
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
  JsonFields entries = {{"__metadata__", R"({"format": "pt"})"}};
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

absl::StatusOr<OpenedModel> ToyModel::Open() const {
  const TempFolder folder;  // mappings outlive their files' names
  folder.Write("config.json", JsonObject(config));
  folder.Write("model.safetensors", SafetensorsBytes(tensors));
  for (const auto& [name, content] : other_files) folder.Write(name, content);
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
