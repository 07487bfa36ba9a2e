#include "kernels/cuda/matmul/cublas/cublas.h"

#include <dlfcn.h>

#include "kernels/api/solver.h"
#include "kernels/cuda/memory.h"

namespace spillway::cuda {
namespace {

// From cuBLAS's headers, which a compiler-only toolkit lacks.
constexpr int kAsStored = 0;
constexpr int kTransposed = 1;
constexpr int kComputeFloat32 = 68;
constexpr int kDefaultAlgorithm = -1;

cudaDataType CublasType(DType dtype) {
  if (dtype == DType::kF32) return CUDA_R_32F;
  return dtype == DType::kF16 ? CUDA_R_16F : CUDA_R_16BF;
}

void* OpenLibrary() {
  const std::string name = fmt::format("libcublas.so.{}", CUDART_VERSION / 1000);
  for (const char* folder : {"", "/usr/local/cuda/lib64/"}) {
    if (void* library = dlopen((folder + name).c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
  }
  return nullptr;
}

}  // namespace

std::unique_ptr<Cublas> Cublas::Open(cudaStream_t stream) {
  void* library = OpenLibrary();
  if (library == nullptr) return nullptr;
  auto cublas = std::make_unique<Cublas>();
  const auto create = reinterpret_cast<int (*)(void**)>(dlsym(library, "cublasCreate_v2"));
  const auto set_stream =
      reinterpret_cast<int (*)(void*, cudaStream_t)>(dlsym(library, "cublasSetStream_v2"));
  cublas->gemm_ = reinterpret_cast<GemmEx>(dlsym(library, "cublasGemmEx"));
  cublas->destroy_ = reinterpret_cast<Destroy>(dlsym(library, "cublasDestroy_v2"));
  const bool works = create != nullptr && set_stream != nullptr && cublas->gemm_ != nullptr &&
                     cublas->destroy_ != nullptr && create(&cublas->handle_) == 0 &&
                     set_stream(cublas->handle_, stream) == 0 && cublas->WarmUp(stream);
  return works ? std::move(cublas) : nullptr;
}

Cublas::~Cublas() {
  if (handle_ != nullptr) destroy_(handle_);
}

bool Cublas::Multiply(const Gemm& gemm) const {
  const cudaDataType type = CublasType(gemm.dtype);
  const float one = 1;
  const float keep = gemm.accumulate ? 1 : 0;
  return gemm_(handle_, kTransposed, kAsStored, gemm.outputs, gemm.rows, gemm.inputs, &one,
               gemm.weights, type, gemm.inputs, gemm.input, type, gemm.inputs, &keep, gemm.sums,
               CUDA_R_32F, gemm.sums_stride, kComputeFloat32, kDefaultAlgorithm) == 0;
}

// cuBLAS is column-major, so it sees each matrix transposed: result^T = right^T left.
bool Cublas::Run(const GemmOp& op) const {
  const cudaDataType type = CublasType(op.left.dtype);
  const float keep = op.accumulate ? 1 : 0;
  return gemm_(handle_, kAsStored, kTransposed, op.columns, op.rows, op.depth, &op.factor,
               op.right.data, type, op.right.stride, op.left.data, type, op.left.stride, &keep,
               op.result.data, CUDA_R_32F, op.result.stride, kComputeFloat32,
               kDefaultAlgorithm) == 0;
}

// The library loads its kernels at first use, which the first prompt should not wait for.
bool Cublas::WarmUp(cudaStream_t stream) const {
  constexpr int kSize = 1024;
  constexpr size_t kBytes = sizeof(float) * kSize * kSize;
  const absl::StatusOr<Buffer> memory = AllocateOnDevice(2 * kBytes);
  if (!memory.ok()) return false;
  cudaMemsetAsync(memory->get(), 0, kBytes, stream);
  Gemm gemm = {.rows = kSize,
               .outputs = kSize,
               .inputs = kSize,
               .weights = memory->get(),
               .input = memory->get(),
               .sums = reinterpret_cast<float*>(memory->get() + kBytes),
               .sums_stride = kSize};
  bool works = Multiply(gemm);
  gemm.dtype = DType::kBF16;
  works = works && Multiply(gemm);
  return cudaStreamSynchronize(stream) == cudaSuccess && works;
}

}  // namespace spillway::cuda
