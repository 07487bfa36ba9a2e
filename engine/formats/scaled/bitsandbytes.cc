// bitsandbytes. At 4 bits, blocks follow the flat index and ignore the ends of rows:
//   weight                                  two codes a byte, under any type and shape
//   weight.quant_map                        [16], the codes' values
//   weight.absmax                           [blocks], floats or the bytes of NestedScales
//   weight.quant_state.bitsandbytes__<type> the shape and block sizes, as JSON
// At 8 bits, `weight` is signed bytes and `SCB` has each row's largest size.

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/json_fields.h"
#include "base/message_text.h"
#include "engine/checkpoint/lenient_json.h"
#include "engine/formats/importers.h"
#include "engine/formats/scaled/scaled_codes.h"
#include "kernels/api/blocks/codebook.h"

namespace spillway {
namespace {

constexpr std::string_view kQuantStatePrefix = "weight.quant_state.bitsandbytes__";

struct QuantState {
  int block = 0;
  int nested_block = 0;  // 0 without double quantization
  float nested_offset = 0;
};

std::optional<QuantState> ReadQuantState(const ImportSite& site, const std::string& name) {
  constexpr size_t kLargestState = 4096;
  constexpr int kLargestBlock = std::numeric_limits<int>::max();
  const auto malformed = [&] {
    return site.Refuse("{} is malformed; download or quantize the model again", name);
  };
  const Tensor* stored = site.lookup.Take(name);
  if (stored == nullptr) return std::nullopt;
  if (stored->bytes == 0 || stored->bytes > kLargestState) return malformed();
  const std::optional<Tensor> text = site.Read(*stored);
  if (!text) return std::nullopt;
  const auto json =
      ParseLenientJsonObject({reinterpret_cast<const char*>(text->data.get()), text->bytes});
  if (!json.ok()) return malformed();
  const JsonFields fields(*json);
  const MatrixSlot& slot = site.slot;
  if (fields.Value("shape") != nlohmann::json{slot.outputs, slot.inputs}) {
    return site.Refuse("{} does not say [{}, {}]; use the config.json of these weights", name,
                       slot.outputs, slot.inputs);
  }
  QuantState state{.block = fields.Int("blocksize", 1, kLargestBlock).value_or(0)};
  if (state.block == 0) return malformed();
  if (!fields.Has("nested_blocksize") && !fields.Has("nested_offset")) return state;
  state.nested_block = fields.Int("nested_blocksize", 1, kLargestBlock).value_or(0);
  const std::optional<double> offset = fields.Number("nested_offset", -1e38, 1e38);
  if (state.nested_block == 0 || !offset) return malformed();
  state.nested_offset = static_cast<float>(*offset);
  return state;
}

// The kernels have the values built in.
bool ConfirmQuantMap(const ImportSite& site, const ScaledCodes& stored) {
  constexpr float kTolerance = 1e-4F;
  const std::string name = site.Name("weight.quant_map");
  const Tensor* tensor = site.lookup.Floats(name, {16});
  const std::optional<Tensor> map = tensor != nullptr ? site.Read(*tensor) : std::nullopt;
  if (!map) return false;
  const auto close = [&](float left, float right) { return std::abs(left - right) < kTolerance; };
  if (std::ranges::equal(map->Floats(), CodebookOf(stored.kind).values, close)) return true;
  site.Refuse("{} is not the table of {}; use a copy with the usual one", name, stored.name);
  return false;
}

bool FindAbsmax(const ImportSite& site, const QuantState& state, ScaledCodes& stored) {
  TensorLookup& lookup = site.lookup;
  const auto blocks = CeilDiv<int64_t>(int64_t{site.slot.outputs} * site.slot.inputs, state.block);
  const std::string name = site.Name("weight.absmax");
  const bool nested = state.nested_block > 0;
  const Tensor* absmax = nested ? lookup.Take(name, {blocks}) : lookup.Floats(name, {blocks});
  if (absmax == nullptr) return false;
  stored.scales = *absmax;
  if (!nested) return true;
  if (absmax->type != "U8") {
    site.Refuse("{} is {} instead of U8; quantize the model again", name, Excerpt(absmax->type));
    return false;
  }
  const Tensor* table = lookup.Floats(site.Name("weight.nested_quant_map"), {256});
  const Tensor* scales = lookup.Floats(site.Name("weight.nested_absmax"),
                                       {CeilDiv<int64_t>(blocks, state.nested_block)});
  if (table == nullptr || scales == nullptr) return false;
  stored.nested = NestedScales{*table, *scales, state.nested_block, state.nested_offset};
  return true;
}

std::optional<ScaledCodes> FindFourBitCodes(const ImportSite& site) {
  const MatrixSlot& slot = site.slot;
  std::string_view type = "nf4";
  for (const auto& [suffix, tensor] : site.members) {
    if (suffix.starts_with(kQuantStatePrefix)) type = suffix.substr(kQuantStatePrefix.size());
  }
  if (type != "nf4" && type != "fp4") {
    return site.Refuse(UnsupportedLayout(slot.module, "bitsandbytes " + Excerpt(type)));
  }
  const std::optional<QuantState> state =
      ReadQuantState(site, site.Name(fmt::format("{}{}", kQuantStatePrefix, type)));
  const Tensor* codes = site.lookup.Take(site.Name("weight"));
  if (!state || codes == nullptr) return std::nullopt;
  const size_t bytes = CeilDiv<size_t>(static_cast<size_t>(slot.outputs) * slot.inputs, 2);
  if (codes->bytes != bytes) {
    return site.Refuse("{} has {} bytes instead of {}; download or quantize the model again",
                       site.Name("weight"), codes->bytes, bytes);
  }
  ScaledCodes stored{.slot = slot,
                     .name = type == "nf4" ? "bitsandbytes NF4" : "bitsandbytes FP4",
                     .kind = type == "nf4" ? CodeKind::kNf4 : CodeKind::kBnbFp4,
                     .codes = *codes,
                     .grid = {.block_inputs = state->block, .flat = true}};
  if (!ConfirmQuantMap(site, stored) || !FindAbsmax(site, *state, stored)) return std::nullopt;
  return stored;
}

std::optional<ScaledCodes> FindEightBitCodes(const ImportSite& site) {
  const MatrixSlot& slot = site.slot;
  const std::vector<double> order = site.Setting("weight_format");
  const Tensor* codes = site.lookup.Take(site.Name("weight"), {slot.outputs, slot.inputs});
  const Tensor* sizes = site.lookup.Floats(site.Name("SCB"), {slot.outputs});
  if (codes == nullptr || sizes == nullptr) return std::nullopt;
  if (codes->type != "I8" || (!order.empty() && order != std::vector{0.0})) {
    return site.Refuse(
        UnsupportedLayout(slot.module, "bitsandbytes 8-bit in another order or type"));
  }
  return ScaledCodes{.slot = slot,
                     .name = "bitsandbytes INT8",
                     .kind = CodeKind::kInteger,
                     .codes = *codes,
                     .grid = {.block_inputs = slot.inputs},
                     .scales = *sizes,
                     .factor = 1.0F / 127};
}

}  // namespace

bool LooksLikeBitsandbytes(const ImportSite& site) {
  return std::ranges::any_of(site.members, [](const auto& member) {
    const std::string_view suffix = member.first;
    return suffix == "SCB" || suffix == "weight_format" || suffix == "weight.absmax" ||
           suffix.starts_with(kQuantStatePrefix);
  });
}

std::optional<StoredMatrix> ImportBitsandbytes(const ImportSite& site) {
  const bool eight_bits = site.Peek("SCB") != nullptr || site.Peek("weight_format") != nullptr;
  std::optional<ScaledCodes> stored = eight_bits ? FindEightBitCodes(site) : FindFourBitCodes(site);
  if (!stored) return std::nullopt;
  absl::StatusOr<StoredMatrix> matrix = MatrixOfScaledCodes(*std::move(stored));
  if (!matrix.ok()) return site.Refuse(matrix.status());
  return *std::move(matrix);
}

}  // namespace spillway
