// HQQ, whose zero points are real numbers:
//   W_q           the codes in slabs; see HqqPacking
//   scale, zero   [groups][1] for axis 1, and [1][groups] for axis 0
// transformers adds each setting as a small tensor. mixtral-offloading stores no settings, and puts
// scales and zeros under "meta.", mostly quantized.

#include <array>
#include <bit>
#include <cmath>

#include "base/message_text.h"
#include "engine/formats/hqq/hqq_codes.h"
#include "engine/formats/hqq/hqq_groups.h"
#include "engine/formats/importers.h"

namespace spillway {
namespace {

struct HqqTensors {
  MatrixSlot slot;
  HqqPacking packing;
  HqqGroups groups;
  Tensor codes;
  HqqValues scales;
  HqqValues zeros;
};

absl::StatusOr<Matrix> ReadHqq(const HqqTensors& stored) {
  BufferPool* pool = stored.slot.buffers.get();
  SPILLWAY_ASSIGN_OR_RETURN(const Tensor packed, stored.codes.CopiedInto(pool));
  SPILLWAY_ASSIGN_OR_RETURN(auto codes, UnpackHqqCodes(packed, stored.packing, stored.slot));
  SPILLWAY_ASSIGN_OR_RETURN(std::vector<float> scales, stored.scales.Read(pool));
  SPILLWAY_ASSIGN_OR_RETURN(std::vector<float> zeros, stored.zeros.Read(pool));
  return Matrix(QuantizedMatrix{.outputs = stored.slot.outputs,
                                .inputs = stored.slot.inputs,
                                .bits = stored.packing.bits,
                                .group_size = stored.groups.size(),
                                .axis = stored.groups.axis(),
                                .codes = std::move(codes),
                                .scales = stored.groups.Arrange(std::move(scales)),
                                .zeros = stored.groups.Arrange(std::move(zeros))});
}

// Returns false, and records an error, if the layer states another value for the setting.
bool ConfirmHqqSetting(const ImportSite& site, std::string_view suffix, int64_t found) {
  const std::vector<double> stated = site.Setting(suffix);
  if (stated.empty() || stated.front() == static_cast<double>(found)) return true;
  site.Refuse("{} says {}, but the layer's tensors have {}; download or quantize the model again",
              site.Name(suffix), stated.front(), found);
  return false;
}

bool FillsSlabs(const Tensor& codes, const HqqPacking& packing, size_t weights) {
  const size_t capacity = codes.bytes / packing.element_bytes() * packing.slabs();
  if (packing.field_bits != 3) return capacity == weights;
  // The rows were padded to a multiple of the slabs.
  const size_t rows = codes.shape.empty() ? 1 : std::max<int64_t>(codes.shape.front(), 1);
  return capacity >= weights && capacity - weights < capacity / rows;
}

// With view_as_float the type hides a 3-bit layer, whose padding can give it the size of a 4-bit
// one. Only then does nbits decide.
std::optional<HqqPacking> FindHqqPacking(const ImportSite& site, const Tensor& codes) {
  const size_t weights = static_cast<size_t>(site.slot.outputs) * site.slot.inputs;
  const std::vector<double> nbits = site.Setting("nbits");
  const double stated = nbits.empty() ? 0 : std::ceil(nbits.front());  // 1.58 takes two bits
  const bool as_float = codes.FloatType().has_value();
  const bool in_words = codes.type == "I32" || (as_float && stated == 3);
  const int field_bits =
      in_words ? 3 : static_cast<int>(std::min<size_t>(8 * codes.bytes / weights, 8));
  HqqPacking packing{.field_bits = field_bits, .bits = field_bits};
  const bool known = in_words || ((as_float || codes.type == "U8") &&
                                  std::has_single_bit(static_cast<unsigned>(field_bits)));
  if (!known || !FillsSlabs(codes, packing, weights)) {
    return site.Refuse(
        "{} is {} {}, which is no packing of {} by {} weights; use the config.json of these "
        "weights",
        site.Name("W_q"), Excerpt(codes.type), FormatShape(codes.shape), site.slot.outputs,
        site.slot.inputs);
  }
  if (field_bits == 8 && stated >= 5 && stated <= 7) packing.bits = static_cast<int>(stated);
  if (stated != packing.bits && !ConfirmHqqSetting(site, "nbits", packing.bits)) {
    return std::nullopt;
  }
  return packing;
}

std::optional<HqqGroups> FindHqqGroups(const ImportSite& site, const HqqValues& scales,
                                       const HqqValues& zeros) {
  const int64_t weights = int64_t{site.slot.outputs} * site.slot.inputs;
  const int64_t count = scales.count();
  if (count == 0 || weights % count != 0 || zeros.count() != count) {
    return site.Refuse(
        "{} has {} scales and {} zeros for {} weights; use the config.json of these weights",
        site.slot.module, count, zeros.count(), weights);
  }
  if (count == 1) return HqqGroups(site.slot, count, GroupAxis::kInputs);
  // Values that were quantized in groups of their own have lost the shape that tells the axis.
  const auto is_column = [](const HqqValues& held) {
    return held.values.MatrixSize(1) == 1 &&
           (!held.quantized || held.quantized->scales.shape.size() < 2);
  };
  const int axis = is_column(scales) || is_column(zeros) ? 1 : 0;
  if (!ConfirmHqqSetting(site, "axis", axis) ||
      !ConfirmHqqSetting(site, "group_size", weights / count)) {
    return std::nullopt;
  }
  return HqqGroups(site.slot, count, axis == 1 ? GroupAxis::kInputs : GroupAxis::kOutputs);
}

// Marks all the settings as used, also those that the other tensors make redundant.
void TakeHqqSettings(const ImportSite& site) {
  constexpr std::array kSettings = {"axis",
                                    "channel_wise",
                                    "compute_dtype",
                                    "encoded_state_dict",
                                    "group_size",
                                    "offload_meta",
                                    "optimize",
                                    "packing",
                                    "quant_scale",
                                    "quant_zero",
                                    "stores_quant_config",
                                    "unpack_view_dtype",
                                    "round_zero",
                                    "view_as_float"};
  for (const char* suffix : kSettings) {
    if (site.Peek(suffix) != nullptr) site.lookup.Take(site.Name(suffix));
  }
}

}  // namespace

bool LooksLikeHqq(const ImportSite& site) {
  return site.Peek("W_q") != nullptr || site.Peek("nbits") != nullptr ||
         site.Peek("meta.scale_q") != nullptr || site.Peek("meta.scale") != nullptr;
}

std::optional<StoredMatrix> ImportHqq(const ImportSite& site) {
  TakeHqqSettings(site);
  if (!site.ConfirmShape("shape")) return std::nullopt;
  const Tensor* codes = site.lookup.Take(site.Name("W_q"));
  const std::optional<HqqValues> scales = FindHqqValues(site, "scale");
  const std::optional<HqqValues> zeros = FindHqqValues(site, "zero");
  if (codes == nullptr || !scales || !zeros) return std::nullopt;
  const std::optional<HqqPacking> packing = FindHqqPacking(site, *codes);
  if (!packing) return std::nullopt;
  const std::optional<HqqGroups> groups = FindHqqGroups(site, *scales, *zeros);
  if (!groups) return std::nullopt;

  const bool per_channel =
      groups->axis() == GroupAxis::kInputs && groups->size() == site.slot.inputs;
  const MatrixFormat format{.name = "HQQ",
                            .bits = packing->bits,
                            .group_size = per_channel ? -1 : groups->size(),
                            .axis = groups->axis(),
                            .flat_group_size = groups->flat_size()};
  HqqTensors stored{site.slot, *packing, *groups, *codes, *scales, *zeros};
  return StoredMatrix{format, [stored = std::move(stored)] { return ReadHqq(stored); }};
}

}  // namespace spillway
