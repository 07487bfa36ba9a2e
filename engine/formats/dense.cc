#include "engine/formats/importers.h"
#include "engine/formats/repacking.h"

namespace spillway {
namespace {

template <typename Element>
std::shared_ptr<const void> Transposed(const Tensor& tensor) {
  const size_t rows = tensor.shape[0];
  const size_t columns = tensor.shape[1];
  std::shared_ptr<Element> target = AllocateShared<Element>(rows * columns);
  TransposeRows({tensor.data.get(), rows, columns, columns}, target.get(), rows);
  return target;
}

const char* DenseFormatName(DType dtype) {
  if (dtype == DType::kF32) return "dense float32";
  return dtype == DType::kF16 ? "dense float16" : "dense bfloat16";
}

}  // namespace

bool LooksDense(const ImportSite& site) { return site.Peek("weight") != nullptr; }

std::optional<StoredMatrix> ImportDense(const ImportSite& site) {
  const MatrixSlot& slot = site.slot;
  const Tensor* weight = site.lookup.Floats(
      site.Name("weight"), slot.transposed ? TensorShape{slot.inputs, slot.outputs}
                                           : TensorShape{slot.outputs, slot.inputs});
  if (weight == nullptr) return std::nullopt;
  return DenseMatrixIn(*weight, slot);
}

StoredMatrix DenseMatrixIn(const Tensor& weight, const MatrixSlot& slot) {
  const DType dtype = weight.FloatType().value_or(DType::kF32);
  auto read = [slot, dtype, weight]() -> absl::StatusOr<Matrix> {
    SPILLWAY_ASSIGN_OR_RETURN(const Tensor tensor, weight.CopiedInto(slot.buffers.get()));
    DenseMatrix matrix{.outputs = slot.outputs, .inputs = slot.inputs, .dtype = dtype};
    if (!slot.transposed) {
      matrix.values = tensor.Aligned();
    } else if (dtype == DType::kF32) {
      matrix.values = Transposed<uint32_t>(tensor);
    } else {
      matrix.values = Transposed<uint16_t>(tensor);
    }
    return Matrix(std::move(matrix));
  };
  const MatrixFormat format{.name = DenseFormatName(dtype)};
  return StoredMatrix{format, std::move(read), slot.module, slot.outputs, slot.inputs};
}

}  // namespace spillway
