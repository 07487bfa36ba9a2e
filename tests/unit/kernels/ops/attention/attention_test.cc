#include <cmath>
#include <limits>

#include "base/sizes.h"
#include "tests/unit/kernels/ops/attention/kv_check.h"
#include "tests/unit/support/device_harness.h"
#include "tests/unit/support/device_test.h"
#include "tests/unit/support/random.h"

namespace spillway {
namespace {

struct RowsAndLength {
  int rows;
  int length;
};

struct AttentionCase {
  HeadShape shape = {4, 2, 64};
  std::vector<RowsAndLength> sequences;  // those with one row first
  int window = 0;
  bool scatter_output = false;
  OutputRowsLayout output;
  Launch launch = Launch::kOnce;
  // The step's own tokens are not yet rotated or cached, and a RopeKvOp comes first.
  bool rotates = false;
  bool norms = false;
};

// A step over scattered pages that hold two layers, of which only the second is ever written.
class AttentionStep {
 public:
  // Scores have the standard deviation `sharpness`.
  AttentionStep(const AttentionCase& test, KvFormat format, float sharpness)
      : test_(test), format_(format) {
    Random random(test.sequences.back().length + test.shape.heads);
    int page_count = 0;
    for (const auto [rows, length] : test.sequences) {
      sequences_.push_back({static_cast<int32_t>(keys_seen_.size()), rows, length, page_count});
      page_count += CeilDiv(length, kPageTokens);
      for (int count = length - rows + 1; count <= length; ++count) {
        keys_seen_.push_back(test.window == 0 ? count : std::min(count, test.window));
      }
    }
    // Page 0 stays unused, so that a stray read of it shows.
    pages_ = random.Permutation(page_count);
    for (int32_t& page : pages_) ++page;
    cache_.assign((page_count + 1) * 2 * LayerWords(), FloatToHalf(kNan));
    for (const SequenceRows& sequence : sequences_) FillCache(sequence, random);
    for (size_t row = 0; row < keys_seen_.size(); ++row) {
      const std::vector<float> queries = random.Normals(width(), sharpness);
      qkv_.insert(qkv_.end(), queries.begin(), queries.end());
      const size_t count = size_t{2} * test.shape.kv_heads * test.shape.head_dim;
      const std::vector<float> fresh =
          test.rotates ? random.Normals(count) : std::vector(count, kNan);
      qkv_.insert(qkv_.end(), fresh.begin(), fresh.end());
    }
    if (test.scatter_output) places_ = random.Permutation(width());
  }

  [[nodiscard]] int width() const { return test_.shape.heads * test_.shape.head_dim; }
  [[nodiscard]] int keys_seen(size_t row) const { return keys_seen_[row]; }

  // `cache` gets what the step leaves there. `attended` takes its place between the two ops.
  std::vector<float> Run(Device& device, std::vector<uint16_t>* cache,
                         const std::vector<uint16_t>* attended = nullptr) const {
    Harness harness(device);
    // A graph must not keep the lengths that it was recorded with.
    std::vector<SequenceRows> shortest = sequences_;
    for (SequenceRows& sequence : shortest) sequence.length = sequence.rows;
    SequenceRows* sequences = harness.Put(shortest);
    const int rows = static_cast<int>(keys_seen_.size());
    const int count = static_cast<int>(sequences_.size());
    const AttentionOp op{
        .rows = rows,
        .sequence_count = count,
        .single_row_sequences =
            static_cast<int>(std::ranges::count(sequences_, 1, &SequenceRows::rows)),
        .max_rows = std::ranges::max(sequences_, {}, &SequenceRows::rows).rows,
        .shape = test_.shape,
        .scale = 1 / std::sqrt(static_cast<float>(test_.shape.head_dim)),
        .window = test_.window,
        .qkv = harness.Put(qkv_),
        .sequences = sequences,
        .pages = harness.Put(pages_),
        .cache = {reinterpret_cast<std::byte*>(harness.Put(cache_) + LayerWords()),
                  2 * LayerWords() * sizeof(uint16_t), format_},
        .output_places = harness.Put(places_),
        .output = harness.Output(rows, width(), test_.output),
        .workspace = harness.Poisoned(device.AttentionWorkspace(test_.shape, count))};
    const RopeKvOp rope = RopeFor(op, harness);
    const auto read_cache = [&] {
      if (test_.rotates)
        *cache =
            harness.Get(reinterpret_cast<uint16_t*>(op.cache.base), cache_.size() - LayerWords());
    };
    const auto set_lengths = [&] {
      harness.Write(sequences, sequences_.data(), count * sizeof(SequenceRows));
    };
    if (attended == nullptr) {
      harness.Queue(
          test_.launch, [&] { test_.rotates ? device.RunPair(rope, op) : device.Run(op); },
          set_lengths);
      read_cache();
    } else {
      set_lengths();
      device.Run(rope);
      read_cache();
      harness.Write(op.cache.base, attended->data(), attended->size() * sizeof(uint16_t));
      device.Run(op);
    }
    return harness.Get(op.output, rows, width());
  }

 private:
  static constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

  [[nodiscard]] size_t BlockWords() const {
    return KvBlockBytes(format_, test_.shape.head_dim) / sizeof(uint16_t);
  }
  [[nodiscard]] size_t LayerWords() const { return BlockWords() * 2 * test_.shape.kv_heads; }

  RopeKvOp RopeFor(const AttentionOp& op, Harness& harness) const {
    if (!test_.rotates) return {};
    std::vector<int32_t> positions;
    std::vector<int32_t> row_pages;
    for (const SequenceRows& sequence : sequences_) {
      for (int position = sequence.length - sequence.rows; position < sequence.length; ++position) {
        positions.push_back(position);
        row_pages.push_back(pages_[sequence.first_page + position / kPageTokens]);
      }
    }
    Random random(2);
    const int dim = op.shape.head_dim;
    return {.rows = op.rows,
            .shape = op.shape,
            .qkv = const_cast<float*>(op.qkv),
            .query_norm = harness.Put(random.Normals(test_.norms ? dim : 0)),
            .key_norm = harness.Put(random.Normals(test_.norms ? dim : 0)),
            .norm_epsilon = 0.01F,
            .rotary_dim = dim,
            .frequencies = harness.Put(random.Normals(dim / 2)),
            .rotary_scale = 0.9F,
            .positions = harness.Put(positions),
            .row_pages = harness.Put(row_pages),
            .cache = op.cache,
            .key_offsets = harness.Put(random.Normals(
                format_ == KvFormat::kInt8 && !test_.norms ? op.shape.kv_heads * dim : 0))};
  }

  void FillCache(const SequenceRows& sequence, Random& random) {
    const size_t dim = test_.shape.head_dim;
    const int length = sequence.length - (test_.rotates ? sequence.rows : 0);
    for (int position = 0; position < length; position += kPageTokens) {
      const size_t page = pages_[sequence.first_page + position / kPageTokens];
      const int written = std::min(kPageTokens, length - position);
      for (size_t head = 0; head < LayerWords(); head += BlockWords()) {
        auto* block = reinterpret_cast<std::byte*>(&cache_[(2 * page + 1) * LayerWords() + head]);
        const std::vector<float> values = random.Normals(written * dim);
        for (int slot = 0; slot < written; ++slot)
          WriteKvSlot(format_, &values[slot * dim], test_.shape.head_dim, block, slot);
      }
    }
  }

  const AttentionCase& test_;
  KvFormat format_;
  std::vector<SequenceRows> sequences_;
  std::vector<int> keys_seen_;
  std::vector<int32_t> pages_;
  std::vector<uint16_t> cache_;
  std::vector<float> qkv_;
  std::vector<int32_t> places_;
};

class AttentionTest : public DeviceTest {
 protected:
  void Check(const AttentionCase& test) {
    Check(test, KvFormat::kF16);
    SCOPED_TRACE("8-bit cache");
    Check(test, KvFormat::kInt8);
  }

  // With equal scores the result is a plain mean, tight enough to show one key too many or too
  // few among thousands. With sharp scores it shows whether each key meets its own value.
  void Check(const AttentionCase& test, KvFormat format) {
    for (const float sharpness : {0.0F, 3.0F}) {
      SCOPED_TRACE(fmt::format(
          "{} heads over {} of size {}, {} sequences ending with {} rows of {}, window {}, "
          "sharpness {}",
          test.shape.heads, test.shape.kv_heads, test.shape.head_dim, test.sequences.size(),
          test.sequences.back().rows, test.sequences.back().length, test.window, sharpness));
      const AttentionStep step(test, format, sharpness);
      // A GPU may round queries and probabilities to float16, and values are at most 3.5. The CPU
      // keeps float32, but may round a new key to another float16 than the oracle does.
      const bool float32 = on_cpu() && !(test.rotates && format == KvFormat::kF16);
      const double error =
          (float32 ? 512 * Roundoff(DType::kF32) : 8 * Roundoff(DType::kF16)) * (1 + sharpness);
      std::vector<uint16_t> cache;
      std::vector<uint16_t> expected_cache;
      const std::vector<float> actual = step.Run(device(), &cache);
      // A new key may round to a neighbouring code, so both then attend to the device's codes.
      const bool shares_cache = test.rotates && format == KvFormat::kInt8;
      ExpectClose(actual, step.Run(Oracle(), &expected_cache, shares_cache ? &cache : nullptr),
                  step.width(), test.output.dtype, [&](size_t i) {
                    return sharpness > 0 ? error
                                         : error / std::sqrt(step.keys_seen(i / step.width()));
                  });
      ExpectSameCache(cache, expected_cache, format, test.shape.head_dim,
                      256 * Roundoff(DType::kF32));
    }
  }
};

TEST_P(AttentionTest, TakesEveryHeadShape) {
  for (const int head_dim : {64, 128, 256, 80}) {
    for (const auto& [group, kv_heads] : {std::pair{1, 3}, {3, 3}, {7, 2}, {8, 1}, {32, 1}}) {
      Check({{group * kv_heads, kv_heads, head_dim}, {{1, 1}, {1, 150}, {19, 19}, {5, 70}}});
    }
  }
  for (const int head_dim : {8, 20, 32, 96}) Check({{4, 2, head_dim}, {{1, 50}, {20, 40}}});
}

TEST_P(AttentionTest, TakesWideAndUnevenHeadsAtLength) {
  for (const int head_dim : {256, 96, 20}) {
    Check({{2, 2, head_dim}, {{1, 1}, {1, 17}, {1, 1100}, {70, 70}, {9, 300}}});
    Check({{9, 1, head_dim}, {{1, 257}, {18, 120}}, 100, true, {DType::kF16}});
  }
}

TEST_P(AttentionTest, DecodesAtEveryLength) {
  for (const int length : {1, 2, 15, 16, 17, 31, 33, 64, 65, 127, 256, 257, 1000, 4099}) {
    Check({{6, 2, 64}, {{1, length}}});
    Check({{7, 1, 128}, {{1, length}}});
  }
  Check({{2, 1, 80}, {{1, 3}, {1, 9001}, {1, 700}}});
}

TEST_P(AttentionTest, DecodesManySequences) {
  Random random(1);
  AttentionCase test;
  for (int i = 0; i < 150; ++i) test.sequences.push_back({1, 1 + random.Below(i % 50 ? 60 : 900)});
  Check(test);
}

TEST_P(AttentionTest, PrefillsFromTheStart) {
  for (const int rows : {2, 16, 17, 64, 65, 129, 300}) {
    Check({{3, 1, 64}, {{rows, rows}}});
    Check({{2, 2, 128}, {{rows, rows}}});
  }
}

TEST_P(AttentionTest, PrefillsAfterACachedPrefix) {
  Check({{4, 2, 64}, {{2, 3}, {33, 49}, {70, 333}}});
  Check({{2, 1, 128}, {{1, 900}, {1, 5}, {130, 171}, {9, 3001}}});
  // On a GPU these split their keys. Without a prefix, some splits of the first rows are empty.
  Check({{7, 1, 128}, {{19, 1500}, {2, 255}, {3, 256}}});
  Check({{8, 1, 256}, {{9, 1500}, {2, 255}}});
  Check({{1, 1, 64}, {{600, 600}}});
  Check({{4, 2, 64}, {{70, 2000}}, 600, true, {DType::kBF16, 8}});
}

TEST_P(AttentionTest, SeesOnlyItsWindow) {
  for (const int window : {1, 5, 16, 100, 700}) {
    for (const int head_dim : {64, 128, 80}) {
      Check({{2, 1, head_dim}, {{1, 3}, {1, 101}, {1, 1500}, {140, 140}, {20, 803}}, window});
    }
  }
}

TEST_P(AttentionTest, WritesEveryOutputLayout) {
  for (const bool scatter : {false, true}) {
    for (const OutputRowsLayout layout :
         {OutputRowsLayout{DType::kF32, 3}, {DType::kF16, 0}, {DType::kBF16, 8}}) {
      Check({.sequences = {{1, 20}, {1, 1200}, {40, 50}},
             .scatter_output = scatter,
             .output = layout});
    }
  }
}

TEST_P(AttentionTest, RunsTwiceAndFromAGraph) {
  for (const Launch launch : {Launch::kTwice, Launch::kRecorded}) {
    Check({.sequences = {{1, 2500}}, .launch = launch});
    Check({.shape = {8, 1, 128}, .sequences = {{1, 7}, {1, 1100}, {18, 99}}, .launch = launch});
  }
}

TEST_P(AttentionTest, RotatesAndCachesTheNewTokensFirst) {
  const std::vector<RowsAndLength> decoding = {{1, 1}, {1, 16}, {1, 17}, {1, 70}, {1, 1300}};
  for (const HeadShape shape : {HeadShape{14, 2, 128}, {3, 3, 64}, {20, 1, 128}, {4, 2, 80}}) {
    for (const bool norms : {false, true})
      Check({.shape = shape, .sequences = decoding, .rotates = true, .norms = norms});
  }
  Check({.sequences = decoding, .window = 20, .launch = Launch::kRecorded, .rotates = true});
  Check({.sequences = {{1, 40}, {18, 50}}, .rotates = true});
}

TEST_P(AttentionTest, TakesFullSizeSteps) {
  if (on_cpu()) GTEST_SKIP() << "the CPU's kernels are the same at any size";
  const HeadShape shape = {28, 4, 128};
  Check({.shape = shape, .sequences = {64, {1, 577}}, .output = {DType::kF16}, .rotates = true});
  Check({.shape = shape, .sequences = {{1, 32000}}, .output = {DType::kF16}, .rotates = true});
  Check({.shape = shape, .sequences = {{40, 4096}}, .output = {DType::kF16}});
  const HeadShape wide = {16, 2, 256};
  Check({.shape = wide, .sequences = {{1, 20000}}, .output = {DType::kF16}, .rotates = true});
  Check({.shape = wide, .sequences = {{300, 300}}, .output = {DType::kF16}});
}

INSTANTIATE_TEST_SUITE_P(, AttentionTest, testing::ValuesIn(AllTargets()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace spillway
