#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/formats/stored_matrix.h"

namespace spillway {

// What an importer is given: the matrix that is wanted, and the checkpoint's settings and tensors.
struct ImportSite {
  const MatrixSlot& slot;
  const QuantizationConfig& config;
  TensorLookup& lookup;
  // The module's tensors are looked up once, since a model may have tens of thousands of matrices.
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
  std::nullopt_t Refuse(const absl::Status& reason) const {
    lookup.Refuse(reason);
    return std::nullopt;
  }
  template <typename... Args>
  std::nullopt_t Refuse(fmt::format_string<Args...> format, Args&&... args) const {
    return Refuse(InvalidArgument(format, std::forward<Args>(args)...));
  }
  // The tensor with its data at hand. On failure it records the error and returns nothing.
  [[nodiscard]] std::optional<Tensor> Read(const Tensor& tensor) const;
  // The numbers in a small tensor that describes the layer; none if it is absent.
  [[nodiscard]] std::vector<double> Setting(std::string_view suffix) const;
  // Returns false, and records an error, if that setting exists and differs from the slot's shape.
  [[nodiscard]] bool ConfirmShape(std::string_view suffix) const;
};

// What GPTQ and AWQ store for a matrix.
struct PackedTensors {
  Tensor codes;
  Tensor zeros;
  Tensor scales;

  // `found` is in the order of the members. Returns nothing if any is null.
  static std::optional<PackedTensors> IfAllFound(const std::array<const Tensor*, 3>& found);
  [[nodiscard]] absl::StatusOr<PackedTensors> CopiedInto(BufferPool* pool) const;
};

int64_t CountElements(const Tensor& tensor);

// Each format has a test for its tensors, and an importer that checks them in full.
bool LooksLikeGguf(const ImportSite& site);
std::optional<StoredMatrix> ImportGguf(const ImportSite& site);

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

// Signed bytes whose zero points or groups only a QuantizedMatrix holds. ImportCompressedTensors
// takes these too.
bool LooksLikeGroupedBytes(const ImportSite& site);

bool LooksLikeScaledWeight(const ImportSite& site);
std::optional<StoredMatrix> ImportScaledWeight(const ImportSite& site);

bool LooksLikeBitsandbytes(const ImportSite& site);
std::optional<StoredMatrix> ImportBitsandbytes(const ImportSite& site);

// The name of the slot's layout if it is one that has no importer.
std::optional<std::string> NameUnsupportedLayout(const ImportSite& site);

}  // namespace spillway
