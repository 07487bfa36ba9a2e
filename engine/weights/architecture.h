#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "engine/formats/gguf/stored_order.h"
#include "engine/weights/model_spec.h"

namespace spillway {

// Where a family keeps its weights: module paths, without ".weight". An empty one is absent.
struct ModuleNames {
  std::string body;  // "model."; comes before all but the head, except in a bare base model
  std::string embedding;
  std::string position_embedding;
  std::string layers;  // comes before the layer's number
  std::string final_norm;
  std::string head = "lm_head";

  // Within a layer.
  std::string mixer_norm;
  std::string fused_qkv;  // in place of the next three
  std::string query;
  std::string key;
  std::string value;
  std::string query_norm;
  std::string key_norm;
  std::string attention_output;
  std::string ffn_norm;
  std::string gate;
  std::string up;
  std::string down;
  std::string scaled_activation;  // where readers of AWQ expect divisors

  // Within a layer with experts. The router is "<block>.<router>" and the experts lie in
  // "<block>.experts", for whichever of these names the checkpoint has.
  std::vector<std::string> expert_blocks;
  std::vector<std::string> routers = {"gate"};
  // Within the block: modules that may hold all of its experts, in place of "experts".
  std::string stacked_gate_up;
  std::string stacked_down;

  // Modules beside the text model, at any depth: "visual". Producers nest such a model in many
  // ways, so its body is searched for.
  std::vector<std::string> other_parts;
  [[nodiscard]] bool IsInOtherPart(std::string_view tensor) const {
    return std::ranges::any_of(other_parts, [&](const std::string& part) {
      return tensor.starts_with(part + ".") || tensor.find("." + part + ".") != tensor.npos;
    });
  }
};

// Which biases must be there. Any other that is there is applied too.
struct RequiredBiases {
  bool qkv = false;
  bool attention_output = false;
  bool ffn = false;
  bool head = false;
};

// All that config.json says about a model.
struct Architecture {
  ModelSpec spec;
  ModuleNames names;
  RequiredBiases biases;
  bool tied_head = false;
  bool transposed_layers = false;   // dense matrices in layers are [inputs][outputs]
  bool zero_centred_norms = false;  // norms multiply by 1 + weight
  int shared_expert_size = 0;       // 0 if there is none
  // The width of each layer's dense feed-forward block or shared expert; 0 if it has neither.
  std::vector<int> ffn_sizes;
  // The modules whose matrices were reordered when they were converted to GGUF.
  std::map<std::string, MatrixOrder> stored_orders;
};

}  // namespace spillway
