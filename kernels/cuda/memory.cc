#include "kernels/cuda/memory.h"

#include <cuda.h>

#include <algorithm>
#include <map>

#include "kernels/cuda/driver.h"
#include "kernels/cuda/errors.h"

namespace spillway::cuda {
namespace {

struct MappingApi {
  decltype(&cuMemGetAllocationGranularity) granularity = nullptr;
  decltype(&cuMemAddressReserve) reserve = nullptr;
  decltype(&cuMemAddressFree) unreserve = nullptr;
  decltype(&cuMemCreate) create = nullptr;
  decltype(&cuMemRelease) release = nullptr;
  decltype(&cuMemMap) map = nullptr;
  decltype(&cuMemUnmap) unmap = nullptr;
  decltype(&cuMemSetAccess) set_access = nullptr;
  bool complete = false;
};

template <typename Function>
bool Find(const char* name, Function*& function) {
  function = FindInDriver<Function>(name);
  return function != nullptr;
}

const MappingApi& Mapping() {
  static const MappingApi api = [] {
    MappingApi found;
    found.complete = Find("cuMemGetAllocationGranularity", found.granularity) &&
                     Find("cuMemAddressReserve", found.reserve) &&
                     Find("cuMemAddressFree", found.unreserve) &&
                     Find("cuMemCreate", found.create) && Find("cuMemRelease", found.release) &&
                     Find("cuMemMap", found.map) && Find("cuMemUnmap", found.unmap) &&
                     Find("cuMemSetAccess", found.set_access);
    return found;
  }();
  return api;
}

CUmemAllocationProp MemoryOnCard(int card) {
  CUmemAllocationProp properties = {};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = card;
  return properties;
}

class DeviceAddressRange final : public AddressRange {
 public:
  DeviceAddressRange(int card, CUdeviceptr base, size_t bytes)
      : card_(card), base_(base), bytes_(bytes) {}

  ~DeviceAddressRange() override {
    cudaSetDevice(card_);
    cudaDeviceSynchronize();
    for (const auto& [offset, bytes] : mapped_) Mapping().unmap(base_ + offset, bytes);
    Mapping().unreserve(base_, bytes_);
  }

  [[nodiscard]] std::byte* base() const override {
    return reinterpret_cast<std::byte*>(base_);  // NOLINT(performance-no-int-to-ptr)
  }

  bool Map(size_t offset, size_t bytes) override {
    cudaSetDevice(card_);
    const MappingApi& api = Mapping();
    const CUmemAllocationProp properties = MemoryOnCard(card_);
    CUmemGenericAllocationHandle memory = 0;
    if (api.create(&memory, bytes, &properties, 0) != CUDA_SUCCESS) return false;
    const bool mapped = api.map(base_ + offset, bytes, 0, memory, 0) == CUDA_SUCCESS;
    api.release(memory);  // the mapping keeps it alive
    if (!mapped) return false;
    const CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    if (api.set_access(base_ + offset, bytes, &access, 1) != CUDA_SUCCESS) {
      api.unmap(base_ + offset, bytes);
      return false;
    }
    mapped_[offset] = bytes;
    return true;
  }

  void Unmap(size_t offset, size_t bytes) override {
    cudaSetDevice(card_);
    Mapping().unmap(base_ + offset, bytes);
    mapped_.erase(offset);
  }

 private:
  int card_;
  CUdeviceptr base_;
  size_t bytes_;
  std::map<size_t, size_t> mapped_;
};

}  // namespace

absl::StatusOr<Buffer> AllocateOnDevice(size_t bytes) {
  void* memory = nullptr;
  SPILLWAY_RETURN_IF_ERROR(
      ToStatus(cudaMalloc(&memory, std::max<size_t>(bytes, 1)), "allocate memory"));
  return Buffer(static_cast<std::byte*>(memory), cudaFree);
}

absl::StatusOr<Buffer> AllocatePinned(size_t bytes) {
  void* memory = nullptr;
  SPILLWAY_RETURN_IF_ERROR(
      ToStatus(cudaMallocHost(&memory, std::max<size_t>(bytes, 1)), "pin host memory"));
  return Buffer(static_cast<std::byte*>(memory), cudaFreeHost);
}

std::shared_ptr<void> PinHostMemory(std::byte* memory, size_t bytes) {
  if (cudaHostRegister(memory, bytes, cudaHostRegisterDefault) != cudaSuccess) return nullptr;
  return {memory, cudaHostUnregister};
}

absl::Status CopyToDevice(void* target, const void* source, size_t bytes) {
  if (bytes == 0) return absl::OkStatus();
  SPILLWAY_RETURN_IF_ERROR(
      ToStatus(cudaMemcpyAsync(target, source, bytes, cudaMemcpyHostToDevice, cudaStreamPerThread),
               "receive data"));
  return ToStatus(cudaStreamSynchronize(cudaStreamPerThread), "receive data");
}

absl::StatusOr<size_t> MappingGranule(int card) {
  const CUmemAllocationProp properties = MemoryOnCard(card);
  size_t granule = 0;
  if (!Mapping().complete ||
      Mapping().granularity(&granule, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM) !=
          CUDA_SUCCESS) {
    return absl::FailedPreconditionError(
        "the GPU's driver cannot map memory on demand; update it, or on a virtual GPU turn unified "
        "memory on");
  }
  return granule;
}

absl::StatusOr<std::unique_ptr<AddressRange>> ReserveDeviceAddresses(int card, size_t bytes) {
  CUdeviceptr base = 0;
  if (Mapping().reserve(&base, bytes, 0, 0, 0) != CUDA_SUCCESS) {
    return absl::ResourceExhaustedError(
        "the GPU could not reserve addresses; lower --memory-budget");
  }
  return std::make_unique<DeviceAddressRange>(card, base, bytes);
}

}  // namespace spillway::cuda
