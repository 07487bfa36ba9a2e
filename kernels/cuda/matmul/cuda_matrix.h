#pragma once

#include <memory>
#include <vector>

#include "kernels/api/device.h"
#include "kernels/cuda/matmul/layouts.h"

namespace spillway::cuda {

// A matrix on the card: tiled where its shape and groups allow, and plain otherwise.
class CudaMatrix final : public DeviceMatrix {
 public:
  // Uses the calling thread's current card.
  static absl::StatusOr<std::unique_ptr<CudaMatrix>> Upload(const Matrix& matrix,
                                                            const UploadOptions& options);

  using DeviceMatrix::DeviceMatrix;

  [[nodiscard]] size_t bytes() const override { return bytes_; }
  [[nodiscard]] bool is_tiled() const { return tiled_.strips != nullptr; }
  [[nodiscard]] const TiledMatrix& tiled() const { return tiled_; }
  [[nodiscard]] const PlainMatrix& plain() const { return plain_; }

 private:
  absl::StatusOr<std::byte*> Allocate(size_t bytes);
  template <typename T>
  absl::StatusOr<const T*> Keep(const T* values, size_t count);

  absl::Status FillPlain(const DenseMatrix& matrix, const UploadOptions& options);
  absl::Status FillPlain(const QuantizedMatrix& matrix, const UploadOptions& options);
  absl::Status FillTiled(const DenseMatrix& matrix, const UploadOptions& options);
  absl::Status FillTiled(const QuantizedMatrix& matrix, const UploadOptions& options);
  absl::Status FillTiled(const BlockMatrix& matrix);

  TiledMatrix tiled_;
  PlainMatrix plain_;
  std::vector<Buffer> buffers_;
  size_t bytes_ = 0;
};

}  // namespace spillway::cuda
