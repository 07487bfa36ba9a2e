#include <algorithm>

#include "kernels/cpu/cpu_ops.h"

namespace spillway {
namespace {

// Decoding splits each head's keys over several tasks, up to this many tasks for each thread.
constexpr int kSplitTasksPerThread = 4;
constexpr int kMinKeysInSplit = 128;

size_t PartialListFloats(const HeadShape& shape) {
  return PartialFloats(shape) * (shape.heads / shape.kv_heads);
}

// The workspace is each thread's scratch, then the partial results of the splits.
float* ScratchOf(const AttentionOp& op, int thread) {
  return static_cast<float*>(op.workspace) + thread * AttentionScratchFloats(op.shape);
}

int KeysSeen(const AttentionOp& op, const SequenceRows& sequence) {
  return op.window == 0 ? sequence.length : std::min(sequence.length, op.window);
}

int SplitsPerHead(const AttentionOp& op, int threads) {
  if (threads == 1) return 1;
  int longest = 0;
  for (const SequenceRows& sequence : std::span(op.sequences, op.single_row_sequences)) {
    longest = std::max(longest, KeysSeen(op, sequence));
  }
  const int room = kSplitTasksPerThread * threads / (op.single_row_sequences * op.shape.kv_heads);
  return std::max(1, std::min(room, longest / kMinKeysInSplit));
}

void AttendSingleRows(const KernelSet& kernels, ThreadPool& pool, const AttentionOp& op) {
  const int kv_heads = op.shape.kv_heads;
  const int heads = op.single_row_sequences * kv_heads;
  const int splits = SplitsPerHead(op, pool.threads());
  const auto task_for = [&](int head, int thread) {
    return AttentionTask{op, op.sequences[head / kv_heads], head % kv_heads, ScratchOf(op, thread)};
  };
  const auto list = [&](int index) {
    return ScratchOf(op, pool.threads()) + index * PartialListFloats(op.shape);
  };
  pool.Run(heads * splits, [&](int index, int thread) {
    const AttentionTask task = task_for(index / splits, thread);
    const int seen = KeysSeen(op, task.sequence);
    const int share = RoundUp(CeilDiv(seen, splits), kKeysPerBlock);
    const int begin = task.sequence.length - seen + index % splits * share;
    float* partials = list(splits == 1 ? thread : index);
    kernels.attend_keys(task, {begin, std::min(begin + share, task.sequence.length)}, partials);
    if (splits == 1) kernels.merge_partials(task, partials, 1);
  });
  if (splits == 1) return;
  for (int head = 0; head < heads; ++head) {
    kernels.merge_partials(task_for(head, 0), list(head * splits), splits);
  }
}

void AttendTiles(const KernelSet& kernels, ThreadPool& pool, const AttentionOp& op,
                 std::span<const SequenceRows> sequences) {
  const int kv_heads = op.shape.kv_heads;
  const int group = op.shape.heads / kv_heads;
  const int tiles = CeilDiv(op.max_rows * group, kernels.panel_width);
  pool.Run(static_cast<int>(sequences.size()) * kv_heads * tiles, [&](int index, int thread) {
    const int head = index / tiles;
    const SequenceRows& sequence = sequences[head / kv_heads];
    // Later queries see more keys, so they go first.
    const int first_query = (tiles - 1 - index % tiles) * kernels.panel_width;
    if (first_query >= sequence.rows * group) return;
    kernels.attend_tile({op, sequence, head % kv_heads, ScratchOf(op, thread)}, first_query);
  });
}

}  // namespace

size_t AttentionWorkspaceBytes(const HeadShape& shape, int threads) {
  return (AttentionScratchFloats(shape) + kSplitTasksPerThread * PartialListFloats(shape)) *
         threads * sizeof(float);
}

void RunAttention(const KernelSet& kernels, ThreadPool& pool, const AttentionOp& op) {
  if (op.single_row_sequences > 0) AttendSingleRows(kernels, pool, op);
  AttendTiles(kernels, pool, op,
              std::span(op.sequences, op.sequence_count).subspan(op.single_row_sequences));
}

}  // namespace spillway
