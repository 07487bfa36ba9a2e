#include "kernels/api/blocks/codebook.h"

#include <charconv>
#include <string_view>
#include <vector>

#include "gguf_grids.h"

namespace spillway {
namespace {

constexpr int kCodeKinds = static_cast<int>(CodeKind::kTernary) + 1;

// An entry is four hexadecimal digits: two bytes, the low one first, of equal fields.
std::vector<uint32_t> ParseGrid(std::string_view digits, int entry_inputs) {
  const int field_bits = 16 / entry_inputs;
  std::vector<uint32_t> entries;
  for (size_t at = 0; at < digits.size(); at += 4) {
    uint32_t swapped = 0;
    std::from_chars(&digits[at], &digits[at] + 4, swapped, 16);
    const uint32_t fields = swapped >> 8 | (swapped & 0xFF) << 8;
    uint32_t& entry = entries.emplace_back();
    for (int i = 0; i < entry_inputs; ++i) {
      entry |= (fields >> (i * field_bits) & ((1U << field_bits) - 1)) << (4 * i);
    }
  }
  return entries;
}

// The second half repeats the first with the values that have 1/8 subtracted.
std::vector<uint32_t> Iq1Grid() {
  std::vector<uint32_t> entries = ParseGrid(gguf_grids::kIQ1_S, 8);
  const size_t half = entries.size();
  for (size_t i = 0; i < half; ++i) entries.push_back(entries[i] | 0x44444444);
  return entries;
}

std::vector<uint32_t> TernaryGrid() {
  std::vector<uint32_t> entries(6561);  // 3^8
  for (size_t i = 1; i < entries.size(); ++i) entries[i] = entries[i / 3] << 4 | i % 3;
  return entries;
}

class Codebooks {
 public:
  Codebooks() {
    At(CodeKind::kE2M1) = {{0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6}, 0.5};
    At(CodeKind::kIq4) = {
        {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}, 1};
    At(CodeKind::kNf4) = {{-1.0F, -0.69619280F, -0.52507305F, -0.39491749F, -0.28444138F,
                           -0.18477343F, -0.09105004F, 0.0F, 0.07958030F, 0.16093020F, 0.24611230F,
                           0.33791524F, 0.44070983F, 0.56261700F, 0.72295684F, 1.0F}};
    constexpr std::array<float, 8> kFp4Twelfths = {0, 0.0625, 8, 12, 4, 6, 2, 3};
    for (int code = 0; code < 16; ++code) {
      At(CodeKind::kBnbFp4).values[code] = kFp4Twelfths[code % 8] / (code < 8 ? 12.0F : -12.0F);
    }

    const Codebook iq2 = {{1, 3.125, 5.375}, 0.125};
    AddGrid(CodeKind::kIq1S, {{-0.875, 0.125, 1.125, 0, -1.125, -0.125, 0.875}, 0.125}, Iq1Grid());
    At(CodeKind::kIq1M) = At(CodeKind::kIq1S);
    AddGrid(CodeKind::kIq2Xxs, iq2, ParseGrid(gguf_grids::kIQ2_XXS, 8));
    AddGrid(CodeKind::kIq2Xs, iq2, ParseGrid(gguf_grids::kIQ2_XS, 8));
    AddGrid(CodeKind::kIq2S, iq2, ParseGrid(gguf_grids::kIQ2_S, 8));
    AddGrid(CodeKind::kIq3Xxs, {{1, 3, 5, 7, 9, 11, 13, 15.5}, 0.5},
            ParseGrid(gguf_grids::kIQ3_XXS, 4));
    AddGrid(CodeKind::kIq3S, {{1, 3, 5, 7, 9, 11, 13, 15}, 1}, ParseGrid(gguf_grids::kIQ3_S, 4));
    AddGrid(CodeKind::kTernary, {{-1, 0, 1}, 1}, TernaryGrid());
  }

  static const Codebooks& All() {
    static const Codebooks all;
    return all;
  }

  std::array<Codebook, kCodeKinds> books;
  std::vector<uint32_t> entries;

 private:
  Codebook& At(CodeKind kind) { return books[static_cast<int>(kind)]; }

  void AddGrid(CodeKind kind, Codebook book, const std::vector<uint32_t>& grid) {
    book.first_entry = static_cast<int>(entries.size());
    book.entry_count = static_cast<int>(grid.size());
    entries.insert(entries.end(), grid.begin(), grid.end());
    At(kind) = book;
  }
};

}  // namespace

const Codebook& CodebookOf(CodeKind kind) { return Codebooks::All().books[static_cast<int>(kind)]; }

std::span<const uint32_t> GridEntries() { return Codebooks::All().entries; }

}  // namespace spillway
