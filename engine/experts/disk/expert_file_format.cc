#include "engine/experts/disk/expert_file_format.h"

#include <fmt/core.h>

#include <array>
#include <bit>
#include <cctype>
#include <cstring>
#include <fstream>

namespace spillway {
namespace {

// This is one-to-one in each argument, so a change to a single word always changes the digest.
uint64_t MixIntoDigest(uint64_t digest, uint64_t word) {
  return std::rotl((digest ^ word) * 0x9E3779B97F4A7C15, 29);
}

uint64_t DigestOfText(std::string_view text) {
  uint64_t digest = text.size();
  for (const unsigned char letter : text) digest = MixIntoDigest(digest, letter);
  return digest;
}

void AppendHeaderWords(std::string& header, std::initializer_list<int> words) {
  static_assert(std::endian::native == std::endian::little && sizeof(int) == 4);
  header.append(reinterpret_cast<const char*>(words.begin()), words.size() * sizeof(int));
}

void AppendEncoding(std::string& header, const TileEncoding& encoding) {
  // The sign marks a block format, whose description follows.
  AppendHeaderWords(header, {encoding.is_block() ? -encoding.bits : encoding.bits,
                             encoding.set_inputs, encoding.output_group});
  if (!encoding.is_block()) return;
  const BlockEncoding& block = encoding.block.encoding;
  AppendHeaderWords(header, {static_cast<int>(block.codes), block.bits, block.group_inputs,
                             static_cast<int>(block.scales), block.scale_bits,
                             block.has_mins ? 1 : 0, encoding.block.bytes});
}

}  // namespace

std::string ExpertFileName(std::string_view model_name, std::string_view origin) {
  constexpr size_t kLongestName = 96;
  // A long path is cut at its start, since its end is the more telling part.
  if (model_name.size() > kLongestName) model_name.remove_prefix(model_name.size() - kLongestName);
  std::string name;
  for (const unsigned char letter : model_name) {
    if (letter < 128 && std::isalnum(letter) != 0) {
      name += letter;
    } else if (!name.empty()) {
      name += letter == '.' || letter == '_' ? letter : '-';
    }
  }
  return (name.empty() ? "model" : name) + ExpertFileEnding(origin);
}

std::string ExpertFileEnding(std::string_view origin) {
  return fmt::format("-{:016x}.experts", DigestOfText(origin));
}

std::optional<ExpertFileLabel> ReadExpertFileLabel(const std::filesystem::path& path) {
  constexpr uint32_t kLongestOrigin = 64 * kMiB;
  std::ifstream file(path, std::ios::binary);
  std::string magic(kExpertFileMagic.size(), '\0');
  std::array<uint32_t, 2> words = {};
  file.read(magic.data(), std::ssize(magic));
  file.read(reinterpret_cast<char*>(words.data()), sizeof(words));
  const auto [version, origin_bytes] = words;
  if (!file || magic != kExpertFileMagic || origin_bytes > kLongestOrigin) return std::nullopt;
  ExpertFileLabel label = {version, std::string(origin_bytes, '\0')};
  if (!file.read(label.origin.data(), origin_bytes)) return std::nullopt;
  return label;
}

ExpertFileFormat::ExpertFileFormat(const ExpertLayout& layout, std::string_view origin)
    : header_(kExpertFileMagic) {
  AppendHeaderWords(header_, {kExpertFileVersion, static_cast<int>(origin.size())});
  header_ += origin;
  AppendHeaderWords(header_, {layout.layers(), layout.experts, layout.slices});
  for (int layer = 0; layer < layout.layers(); ++layer) {
    const ExpertFormat& format = layout.formats[layer];
    AppendHeaderWords(header_, {layout.model_layers[layer], format.hidden_size, format.width});
    AppendEncoding(header_, format.gate_up_encoding);
    AppendEncoding(header_, format.down_encoding);
    AppendHeaderWords(header_, {(format.has_input_order ? 1 : 0) | (format.up_encoding ? 2 : 0)});
    if (format.up_encoding) AppendEncoding(header_, *format.up_encoding);
  }
  header_digest_ = DigestOfText(header_);

  offsets_ = {RoundUp(header_.size() + layout.records() * sizeof(uint64_t), kRecordAlignment)};
  for (RecordId record = 0; record < layout.records(); ++record) {
    offsets_.push_back(offsets_.back() + layout.BytesOf(record));
  }
}

uint64_t ExpertFileFormat::Checksum(RecordId record, const std::byte* content) const {
  // Independent lanes hide the multiplier's latency, so this runs at the speed of memory.
  constexpr int kLanes = 8;
  std::array<uint64_t, kLanes> lanes{};
  for (const std::byte* end = content + BytesOf(record); content < end; content += sizeof(lanes)) {
#pragma GCC unroll kLanes
    for (int lane = 0; lane < kLanes; ++lane) {
      uint64_t word = 0;
      std::memcpy(&word, content + lane * sizeof(word), sizeof(word));
      lanes[lane] = MixIntoDigest(lanes[lane], word);
    }
  }
  uint64_t digest = MixIntoDigest(header_digest_, record);
  for (const uint64_t lane : lanes) digest = MixIntoDigest(digest, lane);
  return digest;
}

}  // namespace spillway
