#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/formats/stored_matrix.h"

namespace spillway {

// One slot of one checkpoint, as an importer sees it.
struct ImportSite {
  const MatrixSlot& slot;
  const QuantizationConfig& config;
  TensorLookup& lookup;
  // Searched once, since a model may have tens of thousands of slots.
  TensorLookup::Members members = lookup.MembersOf(slot.module);

  [[nodiscard]] std::string Name(std::string_view suffix) const {
    return fmt::format("{}.{}", slot.module, suffix);
  }
  [[nodiscard]] const Tensor* Peek(std::string_view suffix) const {
    for (const auto& [name, tensor] : members) {
      if (name == suffix) return tensor;
    }
    return nullptr;
  }
  // The size of a matrix along `axis`; 0 if the tensor is absent or no matrix.
  [[nodiscard]] int64_t SizeOf(std::string_view suffix, int axis) const {
    const Tensor* tensor = Peek(suffix);
    return tensor == nullptr ? 0 : tensor->MatrixSize(axis);
  }

  // Records why the slot cannot be imported.
  template <typename... Args>
  std::nullopt_t Refuse(fmt::format_string<Args...> format, Args&&... args) const {
    lookup.Refuse(InvalidArgument(format, std::forward<Args>(args)...));
    return std::nullopt;
  }
  // The numbers in a small tensor that describes the layer; none if it is absent.
  [[nodiscard]] std::vector<double> Setting(std::string_view suffix) const;
  // False, after recording why, if that setting is there and is not the slot's outputs and inputs.
  [[nodiscard]] bool ConfirmShape(std::string_view suffix) const;
};

// What GPTQ and AWQ store for a matrix.
struct PackedTensors {
  Tensor codes;
  Tensor zeros;
  Tensor scales;

  // In the order above.
  static std::optional<PackedTensors> IfAll(const std::array<const Tensor*, 3>& found);
  [[nodiscard]] absl::StatusOr<PackedTensors> CopiedInto(BufferPool* pool) const;
};

int64_t CountElements(const Tensor& tensor);

// Each format has a test for its tensors, and an importer that checks them in full.
bool LooksDense(const ImportSite& site);
std::optional<StoredMatrix> ImportDense(const ImportSite& site);

bool LooksLikeGptq(const ImportSite& site);
std::optional<StoredMatrix> ImportGptq(const ImportSite& site);

bool LooksLikeEarlyGptq(const ImportSite& site);
std::optional<StoredMatrix> ImportEarlyGptq(const ImportSite& site);

bool LooksLikeAwqGemm(const ImportSite& site);
std::optional<StoredMatrix> ImportAwqGemm(const ImportSite& site);

bool LooksLikeAwqGemv(const ImportSite& site);
std::optional<StoredMatrix> ImportAwqGemv(const ImportSite& site);

bool LooksLikeAwqQuick(const ImportSite& site);
std::optional<StoredMatrix> ImportAwqQuick(const ImportSite& site);

bool LooksLikeHqq(const ImportSite& site);
std::optional<StoredMatrix> ImportHqq(const ImportSite& site);

bool LooksLikeCompressedTensors(const ImportSite& site);
std::optional<StoredMatrix> ImportCompressedTensors(const ImportSite& site);

// The name of the slot's layout if it is one that has no importer.
std::optional<std::string> NameForeignLayout(const ImportSite& site);

}  // namespace spillway
