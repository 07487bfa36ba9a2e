// RouteOp, which turns a router's logits into jobs, and CombineOp, which adds the jobs' outputs to
// the residual.

#include "kernels/cuda/experts/kernels.h"
#include "kernels/cuda/primitives/block.cuh"
#include "kernels/cuda/primitives/launch.cuh"
#include "kernels/cuda/primitives/numbers.cuh"

namespace spillway::cuda {
namespace {

constexpr int kChooseThreads = 256;
constexpr int kKeysAtOnce = 8 * kWarpSize;
constexpr int kSortThreads = 1024;
constexpr int kCombineThreads = 128;
// Up to this many choices, sorting them in the same kernel beats launching a larger block.
constexpr int kMaxChoicesSortedInPlace = 512;

// For all warps but the first.
__device__ void CopyRowToHost(const RouteOp& op, int row) {
  const size_t pieces = op.input.stride / 8;
  for (size_t i = row * pieces + threadIdx.x - kWarpSize; i < (row + 1) * pieces;
       i += blockDim.x - kWarpSize) {
    static_cast<uint4*>(op.host_input)[i] = static_cast<const uint4*>(op.input.data)[i];
  }
  // The host takes the choices as the sign that the row has arrived too.
  __threadfence_system();
}

// With one row, each choice is a job, and its place is the number of lower ids. Lanes hold the
// choices.
__device__ void PlaceSingleRow(const RouteOp& op, int expert) {
  int place = 0;
  for (int other = 0; other < op.top_k; ++other)
    place += __shfl_sync(kAllLanes, expert, other) < expert ? 1 : 0;
  if (Lane() >= op.top_k) return;
  op.places[Lane()] = place;
  op.place_rows[place] = 0;
  if (op.jobs != nullptr) op.jobs[place] = {op.records + expert * op.record_bytes, place, 1};
}

// Sort keys are ordered like their logits, so that a warp can compare them as integers.
constexpr uint32_t kSignBit = 0x80000000U;
constexpr uint32_t kTaken = 0;  // below them all

__device__ uint32_t SortKeyOf(float logit) {
  // Adding zero makes the two zeros equal.
  const uint32_t bits = __float_as_uint(isnan(logit) ? -INFINITY : logit + 0.0F);
  return (bits & kSignBit) != 0 ? ~bits : bits | kSignBit;
}

__device__ float LogitOf(uint32_t key) {
  return __uint_as_float((key & kSignBit) != 0 ? key ^ kSignBit : ~key);
}

// Returns whether the row's logits are finite. Here and below, a lane has every 32nd expert.
__device__ bool LoadSortKeys(const RouteOp& op, int row, uint32_t* keys) {
  constexpr int kBatch = kKeysAtOnce / kWarpSize;  // loads in flight together
  const float* logits = op.logits + static_cast<size_t>(row) * op.stride();
  bool finite = true;
#pragma unroll 1
  for (int first = Lane(); first < op.experts; first += kKeysAtOnce) {
    float loaded[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) loaded[i] = logits[min(first + i * kWarpSize, op.experts - 1)];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int expert = first + i * kWarpSize;
      finite = finite && isfinite(loaded[i]);
      keys[expert] = expert < op.experts ? SortKeyOf(loaded[i]) : kTaken;
    }
  }
  return __all_sync(kAllLanes, finite) != 0;
}

// The best expert that is left, with its logit for a weight.
__device__ Choice TakeBest(uint32_t* keys, int experts) {
  uint32_t own_best = kTaken;
  uint32_t own_expert = 0;
#pragma unroll 1
  for (int first = Lane(); first < experts; first += kKeysAtOnce) {
#pragma unroll
    for (int i = 0; i < kKeysAtOnce; i += kWarpSize) {
      const uint32_t key = keys[first + i];
      if (key > own_best) own_expert = first + i;
      own_best = max(own_best, key);
    }
  }
  const uint32_t best = WarpMax(own_best);
  const auto expert = static_cast<int>(~WarpMax(own_best == best ? ~own_expert : 0U));
  if (expert % kWarpSize == Lane()) keys[expert] = kTaken;
  return {expert, LogitOf(best)};
}

// For one warp. Lane k gets the choice of rank k.
__device__ Choice ChooseExperts(const RouteOp& op, int row, uint32_t* keys) {
  const bool finite = LoadSortKeys(op, row, keys);
  Choice own = {0, -INFINITY};
#pragma unroll 1
  for (int rank = 0; rank < op.top_k; ++rank) {
    const Choice best = TakeBest(keys, op.experts);
    if (rank == Lane()) own = best;
  }
  const float highest = __shfl_sync(kAllLanes, own.weight, 0);
  const float weight = expf(own.weight - highest);
  float total = weight;
  for (int expert = Lane(); !op.normalise_weights && expert < op.experts; expert += kWarpSize) {
    if (keys[expert] != kTaken) total += expf(LogitOf(keys[expert]) - highest);
  }
  total = WarpSum(total);
  return {own.expert, finite ? weight / total : NAN};
}

// A counting sort by one block. `next_place` has room for every expert.
__device__ void SortChoices(const RouteOp& op, int* next_place) {
  __shared__ int2 totals;  // places and jobs so far
  const int choices = op.rows * op.top_k;
  const int job_rows = JobRows(choices, op.experts);
  for (int expert = threadIdx.x; expert < op.experts; expert += blockDim.x) next_place[expert] = 0;
  if (threadIdx.x == 0) totals = {};
  __syncthreads();
#pragma unroll 4
  for (int i = threadIdx.x; i < choices; i += blockDim.x)
    atomicAdd(&next_place[__ldcg(&op.choices[i].expert)], 1);
  __syncthreads();
  for (int first = 0; first < op.experts; first += blockDim.x) {
    const int expert = first + threadIdx.x;
    const int count = expert < op.experts ? next_place[expert] : 0;
    const int jobs = CeilDiv(count, job_rows);
    const int2 before = totals;
    // Both counts in one scan.
    const uint64_t ends = BlockInclusiveSum(static_cast<uint64_t>(jobs) << 32 | count);
    const int end_place = before.x + static_cast<int>(ends & 0xFFFFFFFF);
    const int end_job = before.y + static_cast<int>(ends >> 32);
    if (count > 0) next_place[expert] = end_place - count;
    for (int job = 0; op.jobs != nullptr && job < jobs; ++job) {
      op.jobs[end_job - jobs + job] = {op.records + expert * op.record_bytes,
                                       end_place - count + job * job_rows,
                                       static_cast<int16_t>(min(job_rows, count - job * job_rows))};
    }
    if (threadIdx.x == blockDim.x - 1) totals = {end_place, end_job};
    __syncthreads();
  }
  for (int job = totals.y + threadIdx.x; op.jobs != nullptr && job < MaxJobs(choices, op.experts);
       job += blockDim.x) {
    op.jobs[job] = {};
  }
#pragma unroll 4
  for (int i = threadIdx.x; i < choices; i += blockDim.x) {
    const int place = atomicAdd(&next_place[__ldcg(&op.choices[i].expert)], 1);
    op.places[i] = place;
    op.place_rows[place] = i / op.top_k;
  }
}

__global__ void ChooseKernel(RouteOp op, bool sorts, uint32_t* counter) {
  extern __shared__ uint32_t per_expert[];
  LetNextKernelStart();
  AwaitEarlierKernels();
  const int row = blockIdx.x;
  Choice choice;
  if (Warp() == 0) choice = ChooseExperts(op, row, per_expert);
  if (op.host_input != nullptr) {
    if (Warp() != 0) CopyRowToHost(op, row);
    __syncthreads();
  }
  if (static_cast<int>(threadIdx.x) < op.top_k) {
    op.choices[row * op.top_k + Lane()] = choice;
    if (op.host_choices != nullptr) op.host_choices[row * op.top_k + Lane()] = choice;
  }
  if (Warp() == 0 && op.rows == 1 && op.places != nullptr) PlaceSingleRow(op, choice.expert);
  if (sorts && op.rows > 1 && IsLastToArrive(counter, op.rows))
    SortChoices(op, reinterpret_cast<int*>(per_expert));
}

__global__ void __launch_bounds__(kSortThreads) SortKernel(RouteOp op) {
  extern __shared__ uint32_t per_expert[];
  LetNextKernelStart();
  AwaitEarlierKernels();
  SortChoices(op, reinterpret_cast<int*>(per_expert));
}

__global__ void CombineKernel(SPILLWAY_GRID_CONSTANT CombineOp op) {
  LetNextKernelStart();
  AwaitEarlierKernels();
  const int row = blockIdx.x;
  const int quads = op.width / 4;
  const int quad = min(static_cast<int>(blockIdx.y * kCombineThreads + threadIdx.x), quads - 1);
  const size_t index = static_cast<size_t>(row) * quads + quad;
  // Each lane holds one of the row's choices.
  const int own = row * op.top_k + min(Lane(), op.top_k - 1);
  const Choice choice = op.choices[own];
  const int place = op.places[own];
  float4 sum = reinterpret_cast<const float4*>(op.residual)[index];
  const float4 extra =
      op.extra == nullptr ? float4{} : reinterpret_cast<const float4*>(op.extra)[index];
  if (op.shared != nullptr) {
    AddScaled(sum, reinterpret_cast<const float4*>(op.shared)[index], Sigmoid(op.SharedGate(row)));
  }
  constexpr int kBatch = 8;  // loads in flight together
  for (int slice = 0; slice < op.slices; ++slice) {
    const bool computed =
        Lane() < op.top_k && !op.skipped.contains(choice.expert * op.slices + slice);
    const int output_row = computed ? slice * op.rows * op.top_k + place : -1;
    for (int first = 0; first < op.top_k; first += kBatch) {
      float4 outputs[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int source = __shfl_sync(kAllLanes, output_row, first + i);
        outputs[i] = source < 0 ? float4{}
                                : reinterpret_cast<const float4*>(
                                      op.outputs)[static_cast<size_t>(source) * quads + quad];
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        AddScaled(sum, outputs[i],
                  __shfl_sync(kAllLanes, computed ? choice.weight : 0.0F, first + i));
      }
    }
  }
  AddScaled(sum, extra);
  if (static_cast<int>(blockIdx.y * kCombineThreads + threadIdx.x) < quads)
    reinterpret_cast<float4*>(op.residual)[index] = sum;
}

}  // namespace

cudaError_t PreloadRouting(const LaunchContext& context) {
  return Preload(context, ChooseKernel, SortKernel, CombineKernel);
}

cudaError_t RunRoute(const LaunchContext& context, const RouteOp& op) {
  const int shared_bytes = RoundUp(op.experts, kKeysAtOnce) * 4;
  const bool sorts = op.places != nullptr;
  const bool in_place = sorts && op.rows * op.top_k <= kMaxChoicesSortedInPlace;
  const cudaError_t error =
      Launch(context, ChooseKernel, {dim3(op.rows), kChooseThreads, shared_bytes}, op, in_place,
             context.counters);
  if (error != cudaSuccess || !sorts || in_place) return error;
  return Launch(context, SortKernel, {dim3(1), kSortThreads, shared_bytes}, op);
}

cudaError_t RunCombine(const LaunchContext& context, const CombineOp& op) {
  return Launch(context, CombineKernel,
                {dim3(op.rows, CeilDiv(op.width / 4, kCombineThreads)), kCombineThreads}, op);
}

}  // namespace spillway::cuda
