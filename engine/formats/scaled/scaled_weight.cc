// FP8, INT8, NVFP4 and MXFP4, as transformers, compressed-tensors and ModelOpt write them:
//   weight or weight_packed  [outputs][inputs] bytes, or [outputs][inputs / 2] pairs of E2M1
//   weight_scale             one for the tensor, or for each channel, group or block
//   weight_scale_2           NVFP4's global scale, which multiplies; or else
//   weight_global_scale      which divides
// In a stack of experts, each tensor has a leading axis for the expert.

#include "engine/formats/scaled/scaled_weight.h"

#include <algorithm>
#include <array>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "base/message_text.h"
#include "engine/formats/grouping.h"
#include "engine/formats/importers.h"
#include "engine/formats/scaled/scaled_codes.h"

namespace spillway {
namespace {

using Suffixes = std::initializer_list<std::string_view>;

struct NamedTensor {
  std::string name;
  const Tensor* tensor = nullptr;
};

// The tensors of one matrix or one stack, any of which may be absent.
struct ScaledTensors {
  NamedTensor codes;
  NamedTensor scales;
  NamedTensor multiplier;
  NamedTensor divisor;
  NamedTensor zeros;
};

// The first that exists, or else the first name. A stack may be a parameter rather than a module,
// and then its companions' names go on after an underscore.
NamedTensor FindNamed(const std::string& module, Suffixes suffixes, bool stacked,
                      const TensorLookup& lookup) {
  for (const std::string_view suffix : suffixes) {
    for (const char separator : std::string_view(stacked ? "._" : ".")) {
      std::string name = module + separator + std::string(suffix);
      if (const Tensor* tensor = lookup.Peek(name)) return {std::move(name), tensor};
    }
  }
  return {fmt::format("{}.{}", module, *suffixes.begin())};
}

NamedTensor FindCodeTensor(const std::string& module, bool stacked, const TensorLookup& lookup) {
  if (const Tensor* bare = stacked ? lookup.Peek(module) : nullptr) return {module, bare};
  return FindNamed(module, {"weight", "weight_packed"}, stacked, lookup);
}

ScaledTensors FindScaledTensors(const std::string& module, bool stacked,
                                const TensorLookup& lookup) {
  const auto find = [&](Suffixes suffixes) { return FindNamed(module, suffixes, stacked, lookup); };
  return {.codes = FindCodeTensor(module, stacked, lookup),
          // Despite their names, the inverses multiply too.
          .scales = find({"weight_scale", "weight_scale_inv", "scale_inv", "scale"}),
          .multiplier = find({"weight_scale_2"}),
          .divisor = find({"weight_global_scale"}),
          .zeros = find({"weight_zero_point"})};
}

bool HoldsByteCodes(const Tensor* tensor) {
  return tensor != nullptr &&
         (tensor->type == "F8_E4M3" || tensor->type == "I8" || tensor->type == "U8");
}

// Checks the tensors of one matrix or a stack, and cuts them into matrices.
class ScaledImporter {
 public:
  // `site.slot` has the shape of one part. A lone matrix has 0 experts.
  ScaledImporter(const ImportSite& site, int experts, int parts)
      : site_(site),
        slot_(site.slot),
        stacked_(experts > 0),
        experts_(std::max(experts, 1)),
        parts_(parts),
        rows_(parts * slot_.outputs),
        found_(FindScaledTensors(slot_.module, stacked_, site.lookup)) {}

  std::vector<StoredMatrix> Import() {
    if (!TakeCodes() || !TakeScales() || !TakeGlobalScales() || !ConfirmNoZeros()) return {};
    std::vector<StoredMatrix> matrices;
    for (int i = 0; i < experts_ * parts_; ++i) {
      absl::StatusOr<StoredMatrix> matrix = MatrixOfScaledCodes(Cut(i));
      if (!matrix.ok()) {
        site_.Refuse(matrix.status());
        return {};
      }
      matrices.push_back(*std::move(matrix));
    }
    return matrices;
  }

 private:
  template <typename... Args>
  bool Fail(fmt::format_string<Args...> format, Args&&... args) const {
    site_.Refuse(format, std::forward<Args>(args)...);
    return false;
  }

  [[nodiscard]] TensorShape Stacked(TensorShape shape) const {
    if (stacked_) shape.insert(shape.begin(), experts_);
    return shape;
  }

  bool TakeCodes() {
    const Tensor& codes = *found_.codes.tensor;
    const Tensor* scales = found_.scales.tensor;
    // Some models keep pairs of E2M1 in signed bytes, which only their scales' type gives away.
    const bool has_byte_scales = scales != nullptr && !scales->FloatType();
    if (codes.type == "F8_E4M3") {
      kind_ = CodeKind::kE4M3;
    } else {
      kind_ = codes.type == "U8" || has_byte_scales ? CodeKind::kE2M1 : CodeKind::kInteger;
    }
    if (kind_ == CodeKind::kE2M1 && slot_.inputs % 2 != 0) {
      return Fail("FP4 cannot hold the {} inputs of {}; use the config.json of these weights",
                  slot_.inputs, slot_.module);
    }
    row_bytes_ = kind_ == CodeKind::kE2M1 ? slot_.inputs / 2 : slot_.inputs;
    return site_.lookup.Take(found_.codes.name, Stacked({rows_, row_bytes_})) != nullptr;
  }

  // A dense model that was only cast to FP8 has no scales, and no settings that promise any.
  [[nodiscard]] bool IsPlainCast() const {
    return kind_ == CodeKind::kE4M3 && !site_.config.claims_quantization() && !slot_.transposed &&
           std::ranges::all_of(site_.members, [](const auto& member) {
             return member.first == "weight" || member.first == "bias";
           });
  }

  bool TakeScales() {
    grid_ = {rows_, slot_.inputs};
    if (found_.scales.tensor == nullptr && IsPlainCast()) return true;
    if (site_.lookup.Take(found_.scales.name) == nullptr) return false;
    scales_ = *found_.scales.tensor;
    std::string& type = scales_->type;
    if (type == "U8") type = "F8_E8M0";
    const bool known = type == "F8_E8M0" ||
                       (kind_ == CodeKind::kE2M1 ? type == "F8_E4M3" : !!scales_->FloatType());
    if (!known) {
      return Fail("{} has {} codes with {} scales, an unsupported layout; use a GGUF or dense copy",
                  slot_.module, found_.codes.tensor->type, Excerpt(type));
    }
    return FindGrid();
  }

  // The shape of one expert's scales, as a matrix if it can be one.
  [[nodiscard]] TensorShape GridShape() const {
    TensorShape shape = scales_->shape;
    if (stacked_) {
      if (shape.empty() || shape[0] != experts_) return {};
      shape.erase(shape.begin());
    }
    if (shape.size() == 4 && shape[1] == 1 && shape[3] == 1) return {shape[0], shape[2]};
    if (shape.size() < 2) shape.resize(2, 1);
    return shape;
  }

  bool FindGrid() {
    const bool is_fp4 = kind_ == CodeKind::kE2M1;
    if (!is_fp4 && CountElements(*scales_) == 1) return true;
    const TensorShape shape = GridShape();
    const int inputs = slot_.inputs;
    const auto fits = [&](int block_outputs, int block_inputs) {
      grid_ = {block_outputs, block_inputs};
      return shape == TensorShape{CeilDiv<int64_t>(rows_, block_outputs),
                                  CeilDiv<int64_t>(inputs, block_inputs)};
    };
    const auto [block_outputs, block_inputs] =
        is_fp4 ? std::array{1, scales_->type == "F8_E4M3" ? 16 : 32} : site_.config.scale_block;
    if (fits(block_outputs, block_inputs)) return true;
    if (!is_fp4 && (fits(rows_, inputs) || fits(slot_.outputs, inputs))) return true;
    if (shape.size() == 2 && shape[0] == rows_ && shape[1] >= 1 && shape[1] <= inputs) {
      const std::optional<int> size = FindGroupSize(site_, static_cast<int>(shape[1]));
      return size && fits(1, *size);
    }
    // Any other block would be a guess, so this records that the shape is wrong.
    site_.lookup.Take(found_.scales.name, Stacked({CeilDiv<int64_t>(rows_, block_outputs),
                                                   CeilDiv<int64_t>(inputs, block_inputs)}));
    return false;
  }

  bool TakeGlobalScales() {
    const bool divides =
        found_.multiplier.tensor == nullptr &&
        (found_.divisor.tensor != nullptr || found_.codes.name.ends_with("packed"));
    const NamedTensor& global = divides ? found_.divisor : found_.multiplier;
    const bool wanted = scales_ && scales_->type == "F8_E4M3";
    for (const NamedTensor* other : {&found_.multiplier, &found_.divisor}) {
      if (other->tensor == nullptr || (wanted && other == &global)) continue;
      return Fail("{} has no place beside these scales; use a GGUF or dense copy", other->name);
    }
    if (!wanted) return true;
    const int64_t count = global.tensor != nullptr ? CountElements(*global.tensor) : 0;
    const bool fits = count == 1 || count == experts_ || count == experts_ * parts_;
    const Tensor* tensor =
        site_.lookup.Floats(global.name, fits ? global.tensor->shape : Stacked({}));
    if (tensor == nullptr) return false;
    const std::optional<Tensor> values = site_.Read(*tensor);
    if (!values) return false;
    factors_ = values->Floats();
    for (float& factor : factors_) factor = divides ? 1 / factor : factor;
    return true;
  }

  // Early releases of compressed-tensors saved the zero points of symmetric formats too.
  bool ConfirmNoZeros() {
    if (site_.Peek("weight_g_idx") != nullptr) {
      return Fail("{} has act-order, which only integers may have; use a copy without it",
                  slot_.module);
    }
    if (found_.zeros.tensor == nullptr) return true;
    const std::optional<Tensor> zeros = site_.Read(*site_.lookup.Take(found_.zeros.name));
    if (!zeros) return false;
    const std::span bytes(zeros->data.get(), zeros->bytes);
    return std::ranges::count(bytes, std::byte{0}) == std::ssize(bytes) ||
           Fail("{} is not zero; use a symmetric copy", found_.zeros.name);
  }

  [[nodiscard]] std::string FormatName() const {
    const char* name = kind_ == CodeKind::kE4M3 ? "FP8" : "INT8";
    if (kind_ == CodeKind::kE2M1) name = scales_->type == "F8_E4M3" ? "NVFP4" : "MXFP4";
    const std::string& method = site_.config.method;
    if (method == "modelopt") return fmt::format("ModelOpt {}", name);
    return method == "compressed-tensors" ? fmt::format("{} {}", method, name) : name;
  }

  [[nodiscard]] ScaledCodes Cut(size_t index) const {
    const int64_t outputs = slot_.outputs;
    ScaledCodes stored{
        .slot = slot_,
        .name = FormatName(),
        .kind = kind_,
        .codes = found_.codes.tensor->Part(index * outputs * row_bytes_, {outputs, row_bytes_}),
        .grid = grid_,
        .scales = scales_,
        .factor = factors_[index * factors_.size() / (experts_ * parts_)]};
    if (!scales_ || CountElements(*scales_) == 1) return stored;
    const int64_t first = static_cast<int64_t>(index % parts_) * outputs;
    const int64_t height = grid_.block_outputs;
    const auto columns = CeilDiv<int64_t>(slot_.inputs, grid_.block_inputs);
    const size_t first_row = index / parts_ * CeilDiv<int64_t>(rows_, height) + first / height;
    stored.grid.first_output = static_cast<int>(first % height);
    stored.scales =
        scales_->Part(first_row * columns, {CeilDiv(first % height + outputs, height), columns});
    return stored;
  }

  const ImportSite& site_;
  const MatrixSlot& slot_;
  const bool stacked_;
  const int experts_;
  const int parts_;
  const int rows_;  // of one expert
  const ScaledTensors found_;

  CodeKind kind_ = CodeKind::kE4M3;
  int row_bytes_ = 0;
  std::optional<Tensor> scales_;
  ScaleGrid grid_;
  std::vector<float> factors_ = {1};  // one for all, for each expert, or for each matrix
};

}  // namespace

bool LooksLikeScaledWeight(const ImportSite& site) {
  const Tensor* weight = site.Peek("weight");
  return HoldsByteCodes(weight != nullptr ? weight : site.Peek("weight_packed"));
}

std::optional<StoredMatrix> ImportScaledWeight(const ImportSite& site) {
  if (!site.ConfirmShape("weight_shape")) return std::nullopt;
  std::vector<StoredMatrix> matrices = ScaledImporter(site, 0, 1).Import();
  if (matrices.empty()) return std::nullopt;
  return std::move(matrices.front());
}

bool IsScaledStack(const std::string& module, const TensorLookup& lookup) {
  return HoldsByteCodes(FindCodeTensor(module, /*stacked=*/true, lookup).tensor);
}

std::vector<StoredMatrix> FindScaledStack(const StackedSlot& stack,
                                          const QuantizationConfig& config, TensorLookup& lookup) {
  const std::string& module = stack.slot.module;
  ImportSite site{stack.slot, config, lookup};
  // A parameter's companions count as its members, so that the same markers are refused.
  const TensorLookup::Members companions = lookup.MembersOf(module, '_');
  site.members.insert(site.members.end(), companions.begin(), companions.end());
  if (const Tensor* bare = lookup.Peek(module)) site.members.emplace_back("weight", bare);
  if (const std::optional<std::string> layout = NameUnsupportedLayout(site)) {
    lookup.Refuse(UnsupportedLayout(module, *layout));
    return {};
  }
  return ScaledImporter(site, stack.experts, stack.parts).Import();
}

}  // namespace spillway
