#pragma once

#include <optional>
#include <string>
#include <string_view>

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
};

// Each format has a test for its tensors, and an importer that checks them in full.
bool LooksDense(const ImportSite& site);
std::optional<StoredMatrix> ImportDense(const ImportSite& site);

bool LooksLikeGptq(const ImportSite& site);
std::optional<StoredMatrix> ImportGptq(const ImportSite& site);

bool LooksLikeAwqGemm(const ImportSite& site);
std::optional<StoredMatrix> ImportAwqGemm(const ImportSite& site);

// The name of the slot's layout if it is one that has no importer.
std::optional<std::string> NameForeignLayout(const ImportSite& site);

}  // namespace spillway
