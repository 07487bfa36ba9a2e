#pragma once

// Chooses the kernels for a block format. A few rows of the common formats are multiplied straight
// from their codes. Otherwise a run is unpacked once into bytes, which all formats multiply alike.

#include "kernels/cpu/simd/blocks/run_kernels.h"

namespace spillway::SPILLWAY_TARGET {

struct RunKernels {
  // Two passes over whole tiles of rows still cost less than unpacking.
  [[nodiscard]] bool Suits(int rows) const {
    return rows <= (max_rows == kIntegerTileRows ? 2 : 1) * max_rows;
  }

  int max_rows = 0;
  void (*read_scales)(const BlockPlan&, int, RunScales&) = nullptr;
  std::array<void (*)(PanelRun&, const void*, FloatsPair*), kIntegerTileRows> add = {};  // by rows
  void (*add_outliers)(const PanelRun&, const void*, int, FloatsPair*) = nullptr;
};

template <typename Codes, typename Scales, int kInputBits, int kSpan, int... kRow>
consteval RunKernels MakeRunKernels(std::integer_sequence<int, kRow...> /*rows*/) {
  RunKernels kernels = {sizeof...(kRow),
                        Scales::kRead,
                        {RunKernel<Codes, Scales, kInputBits, kSpan>::template Add<kRow + 1>...}};
  if constexpr (kInputBits == 8) kernels.add_outliers = AddRunOutliers<Codes, Scales>;
  return kernels;
}

template <typename Codes, int kInputBits, int kSpan, int kMaxRows = kIntegerTileRows,
          typename Scales = ReadyScales>
inline constexpr RunKernels kRunKernels =
    MakeRunKernels<Codes, Scales, kInputBits, kSpan>(std::make_integer_sequence<int, kMaxRows>());

template <typename Codes, int kMaxRows>
const RunKernels* RunKernelsOf(const BlockPlan& plan) {
  if (plan.input_bits == 8) {
    return plan.span == 16 ? &kRunKernels<Codes, 8, 16, kMaxRows>
                           : &kRunKernels<Codes, 8, 32, kMaxRows>;
  }
  return plan.span == 16 ? &kRunKernels<Codes, 16, 16, kMaxRows>
                         : &kRunKernels<Codes, 16, 32, kMaxRows>;
}

// The kernels for codes that have been unpacked into bytes.
template <bool kHasIntegerScales = kByteSumsArePairs>
const RunKernels* UnpackedKernelsOf(const BlockPlan& plan, int groups) {
  using Bytes = IntegerCodes<8>;
  if constexpr (kHasIntegerScales) {
    // Clang instantiates these even in a discarded branch, unless they depend on the parameter.
    using Codes = std::enable_if_t<kHasIntegerScales, Bytes>;
    const HeaderShape shape = HeaderShapeOf(plan, groups);
    if (plan.input_bits == 8 && plan.code_bits == 4 && shape == kQ4KHeader) {
      return &kRunKernels<Codes, 8, 32, kIntegerTileRows, IntegerScales<kQ4KHeader>>;
    }
    if (plan.input_bits == 8 && plan.code_bits == 6 && shape == kQ6KHeader) {
      return &kRunKernels<Codes, 8, 16, kIntegerTileRows, IntegerScales<kQ6KHeader>>;
    }
  }
  return RunKernelsOf<Bytes, kIntegerTileRows>(plan);
}

// The format's own kernels for few rows, or null. `groups` is the fewest that a header has.
inline const RunKernels* DirectKernelsOf(const BlockPlan& plan, int groups) {
  if (plan.form == CodeForm::kTable) return RunKernelsOf<TableCodes<false>, 1>(plan);
  const auto is = [&](int code_bits, int input_bits, int span) {
    return plan.code_bits == code_bits && plan.input_bits == input_bits && plan.span == span;
  };
  if (is(4, 8, 32) && HeaderShapeOf(plan, groups) == kQ4KHeader) {
    return &kRunKernels<IntegerCodes<4>, 8, 32, kIntegerTileRows, Q4KScales>;
  }
  if (is(6, 8, 16) && HeaderShapeOf(plan, groups) == kQ6KHeader) {
    return &kRunKernels<IntegerCodes<6>, 8, 16, 2, Q6KScales>;
  }
  if (is(2, 8, 16)) return &kRunKernels<IntegerCodes<2>, 8, 16, 1>;
  if (is(3, 8, 16)) return &kRunKernels<IntegerCodes<3>, 8, 16, 1>;
  if (is(4, 8, 32)) return &kRunKernels<IntegerCodes<4>, 8, 32>;
  if (is(4, 16, 32)) return &kRunKernels<IntegerCodes<4>, 16, 32, 1>;
  if (is(5, 8, 32)) return &kRunKernels<IntegerCodes<5>, 8, 32, 1>;
  return nullptr;
}

using RunUnpacker = void (*)(const PanelRun&, RunBytes&);

// For integers and tables of bytes. Null where the codes are bytes already.
inline RunUnpacker UnpackerOf(const BlockPlan& plan) {
  static constexpr std::array<RunUnpacker, 8> kByBits = {
      UnpackRun<IntegerCodes<1>>, UnpackRun<IntegerCodes<2>>, UnpackRun<IntegerCodes<3>>,
      UnpackRun<IntegerCodes<4>>, UnpackRun<IntegerCodes<5>>, UnpackRun<IntegerCodes<6>>,
      UnpackRun<IntegerCodes<7>>};
  return plan.form == CodeForm::kTable ? UnpackRun<TableCodes<false>> : kByBits[plan.code_bits - 1];
}

// The plan's low bytes and its high ones, each repeated across a vector.
[[gnu::always_inline]] inline WordsPair TableOf(const BlockPlan& plan) {
  WordsPair table;
  for (size_t i = 0; i < sizeof(table); i += 16) {
    std::memcpy(reinterpret_cast<std::byte*>(table.data()) + i,
                plan.table[i / sizeof(Words)].data(), 16);
  }
  return table;
}

class RunMultiplier {
 public:
  // For up to kMaxBandRows rows. `groups` is the fewest that a header has. `direct` is optional,
  // and used if it suits the rows.
  RunMultiplier(const BlockPlan& plan, int rows, int groups, const RunKernels* direct)
      : plan_(plan), rows_(rows), input_bytes_(RoundedRunBytes(plan.input_bits)) {
    ChooseKernels(groups, direct);
    run_.table = TableOf(plan);
    run_.group_shift = plan.group_shift;
    run_.centre = plan.centre;
    run_.has_offsets = plan.has_offsets();
  }

  // Makes each call of Add fetch this many bytes, from where the last call or PrefetchFrom left
  // off.
  void SetPrefetchBytes(int bytes) {
    const int blocks = CeilDiv(rows_, kernels_->max_rows) * plan_.run_inputs / kBlockInputs;
    run_.prefetch_step = CeilDiv(bytes, blocks);
  }
  void PrefetchFrom(const std::byte* start) { run_.prefetch = start; }

  // Adds the products of a run of `inputs` inputs to each row's sums.
  [[gnu::always_inline]] void Add(const std::byte* header, int groups, const std::byte* codes,
                                  int inputs, const std::byte* rounded, FloatsPair* sums) {
    run_.header = header;
    if (kernels_->read_scales != nullptr) kernels_->read_scales(plan_, groups, run_);
    run_.blocks = CeilDiv(inputs, kBlockInputs);
    run_.codes = codes;
    if (unpack_ != nullptr) {
      unpack_(run_, bytes_);
      run_.codes = reinterpret_cast<const std::byte*>(bytes_.data());
    }
    for (int row = 0; row < rows_; row += kernels_->max_rows) {
      kernels_->add[std::min(rows_ - row, kernels_->max_rows) - 1](
          run_, rounded + row * input_bytes_, sums + row);
    }
    if (kernels_->add_outliers != nullptr) kernels_->add_outliers(run_, rounded, rows_, sums);
  }

 private:
  void ChooseKernels(int groups, const RunKernels* direct) {
    if (plan_.form == CodeForm::kFp8) {
      kernels_ = &kRunKernels<Fp8Codes, 32, 32, kIntegerTileRows / 2>;
    } else if (plan_.form == CodeForm::kWideTable) {
      kernels_ = &kRunKernels<TableCodes<true>, 16, 32>;
    } else if (direct != nullptr && direct->Suits(rows_)) {
      kernels_ = direct;
    } else {
      kernels_ = UnpackedKernelsOf(plan_, groups);
      unpack_ = UnpackerOf(plan_);
    }
  }

  alignas(kCacheLineBytes) RunBytes bytes_;
  // Zeros, since a short run may end in a span of padding for which no scale is read.
  PanelRun run_{};
  const BlockPlan& plan_;
  int rows_;
  size_t input_bytes_;
  const RunKernels* kernels_ = nullptr;
  RunUnpacker unpack_ = nullptr;
};

}  // namespace spillway::SPILLWAY_TARGET
