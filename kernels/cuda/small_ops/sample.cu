// A block turns one row of logits into a token and its log-probabilities.

#include "kernels/cuda/primitives/launch.cuh"
#include "kernels/cuda/small_ops/kernels.h"
#include "kernels/cuda/small_ops/logit_row.cuh"

namespace spillway::cuda {
namespace {

// Depth is how far a token's scaled logit lies below the best, in steps of 2^-17. The limit is
// then 32, where a token is 1e-14 times as likely as the best.
constexpr float kDepthSteps = 1 << 17;
constexpr float kMinTemperature = 1e-20F;

__device__ Candidate BestOwned(const LogitRow& row, bool& finite) {
  Candidate best;
  float probe = 0;  // turns into NaN at the first logit that is not finite
  row.ForEachOwned([&](int token, float logit) {
    probe = fmaf(logit, 0.0F, probe);
    if (logit > best.value) best = {logit, token};
  });
  finite = probe == 0;
  return best;
}

__device__ void ReportTop(const LogitRow& row, Candidate owned, int count, float highest,
                          float log_sum, SampleResult& result) {
  for (int rank = 0; rank < min(count, row.size); ++rank) {
    const Candidate winner = BlockBest(owned);
    if (threadIdx.x == 0) result.top[rank] = {winner.token, winner.value - highest - log_sum};
    const int owner = LogitRow::OwnerOf(winner.token);
    const int token = LogitRow::OwnedToken(owner, threadIdx.x);
    Candidate successor;
    if (token < row.size && winner.Beats({row.logits[token], token}))
      successor = {row.logits[token], token};
    successor = BlockBest(successor);
    if (static_cast<int>(threadIdx.x) == owner) owned = successor;
  }
}

__device__ float Adjusted(float logit, const TokenAdjustment& entry, const SampleRow& settings) {
  if (entry.in_prompt != 0 || entry.times_generated > 0) {
    logit = logit > 0 ? logit / settings.repetition_penalty : logit * settings.repetition_penalty;
  }
  if (entry.times_generated > 0) {
    logit -= settings.presence_penalty + settings.frequency_penalty * entry.times_generated;
  }
  return logit + entry.bias;
}

// Only one thread reads it, so that all agree even though the host may write the stamp at any
// moment.
__device__ bool MaskIsReady(const SampleRow& settings) {
  const bool stamped = threadIdx.x == 0 && __ldcv(settings.mask) == settings.mask_stamp;
  if (stamped) __threadfence_system();
  return __syncthreads_or(stamped) != 0;
}

// Each read of the mask crosses the bus, and costs the same for 128 bytes as for 4. So a warp reads
// 32 words at once, one iteration ahead, and shuffles them to its lanes.
__device__ void CopyAllowed(const LogitRow& raw, const uint32_t* mask, float* adjusted) {
  constexpr int kWarpTokens = 32 * kWarpSize;
  constexpr int kBlockTokens = 32 * kSampleThreads;
  constexpr int kPieces = kWarpTokens / (4 * kWarpSize);
  const auto read_word = [&](int first) {
    const int token = first + 32 * Lane();
    return mask != nullptr && token < raw.size ? __ldcv(mask + 1 + token / 32) : ~0U;
  };
  uint32_t next_word = read_word(Warp() * kWarpTokens);
#pragma unroll 1
  for (int first = Warp() * kWarpTokens; first < raw.size; first += kBlockTokens) {
    const uint32_t own_word = next_word;
    next_word = read_word(first + kBlockTokens);
    const auto token_of = [&](int piece) { return first + 4 * (piece * kWarpSize + Lane()); };
    float4 logits[kPieces];
#pragma unroll
    for (int i = 0; i < kPieces; ++i)
      logits[i] =
          *reinterpret_cast<const float4*>(raw.logits + min(token_of(i), (raw.size - 1) / 4 * 4));
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      const int token = token_of(i);
      const uint32_t allowed = __shfl_sync(kAllLanes, own_word, (token - first) / 32) >> token % 32;
      const auto kept = [&](int place, float logit) {
        return (allowed >> place & 1) != 0 ? logit : -INFINITY;
      };
      if (token >= raw.size) continue;
      *reinterpret_cast<float4*>(adjusted + token) = {kept(0, logits[i].x), kept(1, logits[i].y),
                                                      kept(2, logits[i].z), kept(3, logits[i].w)};
    }
  }
}

__device__ void Adjust(const SampleOp& op, const SampleRow& settings, const LogitRow& raw,
                       int recent_token, float* adjusted) {
  const auto apply = [&](const TokenAdjustment& entry) {
    if (adjusted[entry.token] != -INFINITY)
      adjusted[entry.token] = Adjusted(raw.logits[entry.token], entry, settings);
  };
  CopyAllowed(raw, settings.mask, adjusted);
  __syncthreads();
  if (threadIdx.x == 0 && recent_token >= 0) apply({recent_token, 1});
  __syncthreads();
  for (int i = threadIdx.x; i < settings.adjustment_count; i += kSampleThreads) {
    TokenAdjustment entry = op.adjustments[settings.first_adjustment + i];
    entry.times_generated += entry.token == recent_token;
    apply(entry);
  }
  __syncthreads();
}

__device__ int Draw(const LogitRow& row, const SampleRow& settings, float highest) {
  const float inverse_temperature = 1.0F / settings.temperature;
  const auto likelihood = [&](float logit) {
    return __expf((logit - highest) * inverse_temperature);
  };
  const auto depth_of = [&](float logit) {
    return static_cast<int>(
        fminf((highest - logit) * inverse_temperature * kDepthSteps, kDepthLimit));
  };
  int deepest = kDepthLimit - 1;
  const auto kept = [&](float logit) {
    return depth_of(logit) <= deepest ? likelihood(logit) : 0.0F;
  };
  if (settings.top_k > 0 && settings.top_k < row.size) {
    deepest = RadixSelectDepth(row, settings.top_k, depth_of, [](float) { return 1U; });
  }
  if (settings.top_p < 1) {
    constexpr float kWhole = 1U << 31;
    float total = 0;
    row.ForEachOwned([&](int, float logit) { total += kept(logit); });
    const float unit = kWhole / BlockSum(total);
    deepest = min(deepest, RadixSelectDepth(
                               row, max(1U, __float2uint_rn(settings.top_p * kWhole)), depth_of,
                               [&](float logit) { return __float2uint_rn(kept(logit) * unit); }));
  }
  const bool cut_by_depth = deepest < kDepthLimit - 1;
  const auto weight_of = [&](float logit) {
    const float weight = cut_by_depth ? kept(logit) : likelihood(logit);
    return weight >= settings.min_p ? weight : 0.0F;
  };
  float owned = 0;
  if (cut_by_depth || settings.min_p > 0) {
    row.ForEachOwned([&](int, float logit) { owned += weight_of(logit); });
  } else {
    row.ForEachOwned([&](int, float logit) { owned += likelihood(logit); });
  }
  float fraction = settings.uniform;
  const int owner = PickThread(owned, fraction);
  const int token = LogitRow::OwnedToken(owner, threadIdx.x);
  const float weight = token < row.size ? weight_of(row.logits[token]) : 0.0F;
  return LogitRow::OwnedToken(owner, PickThread(weight, fraction));
}

__device__ int Choose(const SampleOp& op, const SampleRow& settings, LogitRow row, Candidate best) {
  const bool counts_recent = settings.count_slot_token != 0 && settings.slot >= 0 &&
                             (settings.repetition_penalty != 1 || settings.presence_penalty != 0 ||
                              settings.frequency_penalty != 0);
  if (counts_recent || settings.adjustment_count > 0 || settings.mask != nullptr) {
    float* adjusted = op.workspace + static_cast<size_t>(blockIdx.x) * op.stride;
    Adjust(op, settings, row, counts_recent ? op.slot_tokens[settings.slot] : -1, adjusted);
    row.logits = adjusted;
    bool finite = false;
    best = BlockBest(BestOwned(row, finite));
  }
  if (settings.temperature < kMinTemperature || !isfinite(best.value)) return best.token;
  return Draw(row, settings, best.value);
}

__global__ void __launch_bounds__(kSampleThreads) SampleKernel(SampleOp op) {
  const SampleRow settings = op.settings[blockIdx.x];
  AwaitEarlierKernels();
  const LogitRow row = {op.logits + static_cast<size_t>(blockIdx.x) * op.stride, op.vocab_size};
  SampleResult& result = op.results[blockIdx.x];
  bool finite = false;
  const Candidate owned = BestOwned(row, finite);
  const Candidate best = BlockBest(owned);
  finite = __syncthreads_and(finite) != 0;

  float log_sum = 0;
  if (finite && settings.top_logprobs >= 0) {
    float sum = 0;
    row.ForEachOwned([&](int, float logit) { sum += __expf(logit - best.value); });
    log_sum = logf(BlockSum(sum));
    ReportTop(row, owned, settings.top_logprobs, best.value, log_sum, result);
  }
  int token = settings.forced_token;
  const bool late = token < 0 && settings.mask != nullptr && !MaskIsReady(settings);
  if (token < 0) token = finite && !late ? Choose(op, settings, row, best) : 0;
  if (threadIdx.x != 0) return;
  if (token >= row.size) token = 0;  // every token was banned
  result.chosen = {token,
                   settings.top_logprobs < 0 ? 0.0F : row.logits[token] - best.value - log_sum};
  result.finite = finite;
  result.mask_was_late = late;
  if (settings.forced_token < 0 && settings.slot >= 0) op.slot_tokens[settings.slot] = token;
}

}  // namespace

cudaError_t PreloadSample(const LaunchContext& context) { return Preload(context, SampleKernel); }

cudaError_t RunSample(const LaunchContext& context, const SampleOp& op) {
  return Launch(context, SampleKernel, {dim3(op.rows), kSampleThreads}, op);
}

}  // namespace spillway::cuda
