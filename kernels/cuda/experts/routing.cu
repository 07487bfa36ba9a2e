// From a router's logits to jobs, and from the jobs' outputs back to the residual.

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/experts/kernels.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/numbers.cuh"

namespace spillway::cuda {
namespace {

constexpr int kChooseThreads = 128;
constexpr int kSortThreads = 1024;
constexpr int kCombineThreads = 128;
// Up to this many choices, sorting them in the same kernel beats launching a larger block.
constexpr int kMostChoicesSortedInPlace = 512;

__device__ void CopyRowToHost(const RouteOp& op, int row) {
  const size_t pieces = op.input.stride / 8;
  for (size_t i = row * pieces + threadIdx.x; i < (row + 1) * pieces; i += blockDim.x) {
    static_cast<uint4*>(op.host_input)[i] = static_cast<const uint4*>(op.input.data)[i];
  }
}

// With one row, each choice is a job, and its place is the number of lower ids. Lanes hold the
// choices.
__device__ void PlaceLoneRow(const RouteOp& op, const int* chosen) {
  const int expert = chosen[Lane()];
  int place = 0;
  for (int other = 0; other < op.top_k; ++other) place += chosen[other] < expert ? 1 : 0;
  op.places[Lane()] = place;
  op.place_rows[place] = 0;
  if (op.jobs != nullptr) op.jobs[place] = {op.records + expert * op.record_bytes, place, 1};
}

// A thread finds its expert's rank by counting those that beat it, so no step waits for another.
__device__ void ChooseExperts(const RouteOp& op, int row, float* logits) {
  __shared__ int chosen[kMaxTopK];
  bool finite = true;
  for (int expert = threadIdx.x; expert < op.experts; expert += blockDim.x) {
    const float logit = op.logits[static_cast<size_t>(row) * op.experts + expert];
    finite = finite && isfinite(logit);
    logits[expert] = isnan(logit) ? -INFINITY : logit;
  }
  finite = __syncthreads_and(finite) != 0;
  for (int expert = threadIdx.x; expert < op.experts; expert += blockDim.x) {
    const float own = logits[expert];
    int rank = 0;
#pragma unroll 8
    for (int other = 0; other < op.experts; ++other) {
      rank += other < expert ? logits[other] >= own : logits[other] > own;
    }
    if (rank < op.top_k) chosen[rank] = expert;
  }
  // The host takes the choices as the sign that the row has arrived too.
  if (op.host_input != nullptr) __threadfence_system();
  __syncthreads();
  if (Warp() != 0) return;
  const float highest = logits[chosen[0]];
  const float weight = Lane() < op.top_k ? expf(logits[chosen[Lane()]] - highest) : 0.0F;
  float total = op.normalise_weights ? weight : 0.0F;
  for (int expert = Lane(); !op.normalise_weights && expert < op.experts; expert += kWarpSize) {
    total += expf(logits[expert] - highest);
  }
  total = WarpSum(total);
  if (Lane() >= op.top_k) return;
  const Choice choice = {chosen[Lane()], finite ? weight / total : NAN};
  op.choices[row * op.top_k + Lane()] = choice;
  if (op.host_choices != nullptr) op.host_choices[row * op.top_k + Lane()] = choice;
  if (op.rows == 1 && op.places != nullptr) PlaceLoneRow(op, chosen);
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
  for (int job = totals.y + threadIdx.x; op.jobs != nullptr && job < MostJobs(choices, op.experts);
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
  extern __shared__ float per_expert[];
  LetNextKernelStart();
  AwaitEarlierKernels();
  if (op.host_input != nullptr) CopyRowToHost(op, blockIdx.x);
  ChooseExperts(op, blockIdx.x, per_expert);
  if (sorts && op.rows > 1 && IsLastToArrive(counter, op.rows))
    SortChoices(op, reinterpret_cast<int*>(per_expert));
}

__global__ void __launch_bounds__(kSortThreads) SortKernel(RouteOp op) {
  extern __shared__ float per_expert[];
  LetNextKernelStart();
  AwaitEarlierKernels();
  SortChoices(op, reinterpret_cast<int*>(per_expert));
}

__global__ void CombineKernel(SPILLWAY_IN_PLACE CombineOp op) {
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
    AddScaled(sum, reinterpret_cast<const float4*>(op.shared)[index], Sigmoid(op.shared_gate[row]));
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
  // The compiler reads the logits several at a time, also past the last one.
  const int shared_bytes = RoundUp(op.experts, kWarpSize) * 4;
  const bool sorts = op.places != nullptr;
  const bool in_place = sorts && op.rows * op.top_k <= kMostChoicesSortedInPlace;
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
