#include "kernels/cuda/matmul/cuda_matrix.h"

#include <algorithm>
#include <type_traits>

#include "kernels/api/blocks/block_tiles.h"
#include "kernels/cuda/errors.h"
#include "kernels/cuda/matmul/kernels.h"
#include "kernels/cuda/matmul/layout_choice.h"
#include "kernels/cuda/memory.h"

namespace spillway::cuda {
namespace {

// Dense matrices go up in pieces, so that loading needs little memory beyond the weights.
constexpr size_t kUploadPieceBytes = 32 * kMiB;
// Block formats are packed on the host, in pieces that stay in its cache until they are copied.
constexpr size_t kPackedPieceBytes = 2 * kMiB;

absl::Status PackAndWait(const PlainMatrix& source, const TiledMatrix& target, int first_tile) {
  SPILLWAY_RETURN_IF_ERROR(
      ToStatus(PackTiles(cudaStreamPerThread, source, target, first_tile), "repack weights"));
  return ToStatus(cudaStreamSynchronize(cudaStreamPerThread), "repack weights");
}

}  // namespace

absl::StatusOr<std::unique_ptr<CudaMatrix>> CudaMatrix::Upload(const Matrix& matrix,
                                                               const UploadOptions& options) {
  const bool tiled = FitsTiles(matrix);
  const DType half_type = options.input_fits_half ? DType::kF16 : DType::kBF16;
  auto uploaded = std::make_unique<CudaMatrix>(OutputsOf(matrix), InputsOf(matrix),
                                               tiled ? half_type : DType::kF32);
  SPILLWAY_RETURN_IF_ERROR(std::visit(
      [&]<typename Held>(const Held& held) {
        if constexpr (std::is_same_v<Held, BlockMatrix>) {
          return uploaded->FillTiled(held);
        } else {
          return tiled ? uploaded->FillTiled(held, options) : uploaded->FillPlain(held, options);
        }
      },
      matrix));
  return uploaded;
}

absl::StatusOr<std::byte*> CudaMatrix::Allocate(size_t bytes) {
  SPILLWAY_ASSIGN_OR_RETURN(Buffer buffer, AllocateOnDevice(bytes));
  bytes_ += bytes;
  return buffers_.emplace_back(std::move(buffer)).get();
}

template <typename T>
absl::StatusOr<const T*> CudaMatrix::Keep(const T* values, size_t count) {
  if (count == 0) return static_cast<const T*>(nullptr);
  SPILLWAY_ASSIGN_OR_RETURN(std::byte * memory, Allocate(count * sizeof(T)));
  SPILLWAY_RETURN_IF_ERROR(CopyToDevice(memory, values, count * sizeof(T)));
  return reinterpret_cast<const T*>(memory);
}

absl::Status CudaMatrix::FillPlain(const DenseMatrix& matrix, const UploadOptions& /*options*/) {
  const size_t count = static_cast<size_t>(outputs()) * inputs();
  plain_ = {.outputs = outputs(), .inputs = inputs(), .dtype = matrix.dtype};
  const auto* values = static_cast<const uint16_t*>(matrix.values.get());
  std::vector<uint16_t> narrowed;
  if (matrix.dtype == DType::kF32) {
    plain_.dtype = DType::kF16;
    narrowed.resize(count);
    FromFloats(static_cast<const float*>(matrix.values.get()), count, DType::kF16, narrowed.data());
    values = narrowed.data();
  }
  SPILLWAY_ASSIGN_OR_RETURN(plain_.values, Keep(values, count));
  return absl::OkStatus();
}

absl::Status CudaMatrix::FillPlain(const QuantizedMatrix& matrix, const UploadOptions& options) {
  plain_ = {.outputs = outputs(),
            .inputs = inputs(),
            .input_is_ordered = options.input_is_ordered,
            .bits = matrix.bits,
            .group_size = matrix.group_size,
            .axis = matrix.axis};
  const size_t words = static_cast<size_t>(matrix.code_rows()) * outputs();
  SPILLWAY_ASSIGN_OR_RETURN(plain_.codes, Keep(matrix.codes.get(), words));
  SPILLWAY_ASSIGN_OR_RETURN(plain_.scales, Keep(matrix.scales.data(), matrix.scales.size()));
  SPILLWAY_ASSIGN_OR_RETURN(plain_.zeros, Keep(matrix.zeros.data(), matrix.zeros.size()));
  SPILLWAY_ASSIGN_OR_RETURN(plain_.input_order,
                            Keep(matrix.input_order.data(), matrix.input_order.size()));
  return absl::OkStatus();
}

absl::Status CudaMatrix::FillTiled(const DenseMatrix& matrix, const UploadOptions& /*options*/) {
  tiled_ = {
      .outputs = outputs(), .inputs = inputs(), .encoding = kDenseEncoding, .dtype = input_type()};
  SPILLWAY_ASSIGN_OR_RETURN(tiled_.strips, Allocate(tiled_.bytes()));
  const size_t row_bytes = inputs() * SizeOf(matrix.dtype);
  const int piece_rows = std::min(
      outputs(), RoundUp(static_cast<int>(CeilDiv(kUploadPieceBytes, row_bytes)), kTileOutputs));
  SPILLWAY_ASSIGN_OR_RETURN(const Buffer piece, AllocateOnDevice(piece_rows * row_bytes));
  for (int first = 0; first < outputs(); first += piece_rows) {
    const PlainMatrix source = {.outputs = std::min(piece_rows, outputs() - first),
                                .inputs = inputs(),
                                .values = piece.get(),
                                .dtype = matrix.dtype};
    const auto* rows = static_cast<const std::byte*>(matrix.values.get()) + first * row_bytes;
    SPILLWAY_RETURN_IF_ERROR(CopyToDevice(piece.get(), rows, source.outputs * row_bytes));
    SPILLWAY_RETURN_IF_ERROR(PackAndWait(source, tiled_, first / kTileOutputs));
  }
  return absl::OkStatus();
}

absl::Status CudaMatrix::FillTiled(const QuantizedMatrix& matrix, const UploadOptions& options) {
  tiled_ = {.outputs = outputs(),
            .inputs = inputs(),
            .encoding = EncodingOf(matrix),
            .dtype = input_type()};
  SPILLWAY_ASSIGN_OR_RETURN(tiled_.strips, Allocate(tiled_.bytes()));
  if (!options.input_is_ordered) {
    SPILLWAY_ASSIGN_OR_RETURN(tiled_.gather,
                              Keep(matrix.input_order.data(), matrix.input_order.size()));
  }
  CudaMatrix source(outputs(), inputs(), DType::kF32);
  SPILLWAY_RETURN_IF_ERROR(source.FillPlain(matrix, options));
  return PackAndWait(source.plain_, tiled_, 0);
}

absl::Status CudaMatrix::FillTiled(const BlockMatrix& matrix) {
  tiled_ = {.outputs = outputs(),
            .inputs = inputs(),
            .encoding = TileEncodingOf(matrix.encoding),
            .dtype = input_type()};
  SPILLWAY_ASSIGN_OR_RETURN(tiled_.strips, Allocate(tiled_.bytes()));
  const auto piece_tiles = static_cast<int>(CeilDiv(kPackedPieceBytes, tiled_.tile_bytes()));
  std::vector<std::byte> packed(tiled_.offset(std::min(piece_tiles, tiled_.tiles()), 0) +
                                tiled_.overlap_bytes());
  for (int tile = 0; tile < tiled_.tiles(); tile += piece_tiles) {
    TiledMatrix piece = tiled_;
    piece.outputs = std::min(piece_tiles, tiled_.tiles() - tile) * kTileOutputs;
    WriteBlockTiles(matrix, tile * kTileOutputs, piece, std::array{packed.data()});
    SPILLWAY_RETURN_IF_ERROR(
        CopyToDevice(tiled_.strips + tiled_.offset(tile, 0), packed.data(), piece.bytes()));
  }
  return absl::OkStatus();
}

}  // namespace spillway::cuda
