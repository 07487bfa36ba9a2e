#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/experts/expert_layout.h"

namespace spillway {

// Raise it whenever this format, or the bytes that PackExpert writes, change.
inline constexpr uint32_t kExpertFileVersion = 3;
inline constexpr std::string_view kExpertFileMagic = "spillway experts";

// Like "Mixtral-8x7B-3f2a09c1d4e5b678.experts".
std::string ExpertFileName(std::string_view model_name, std::string_view origin);
// The part of that name after the model's name.
std::string ExpertFileEnding(std::string_view origin);

// What the header of every version starts with.
struct ExpertFileLabel {
  uint32_t version = 0;
  std::string origin;  // text that names the weights
};

// Nothing if it is not a file of experts.
std::optional<ExpertFileLabel> ReadExpertFileLabel(const std::filesystem::path& path);

// The layout of the expert file. Numbers are little-endian.
//
// Its front is a header (the magic, the version, the origin and the layout), then a 64-bit
// checksum for each record, padded to kRecordAlignment. The records follow in order, end to end.
class ExpertFileFormat {
 public:
  ExpertFileFormat(const ExpertLayout& layout, std::string_view origin);

  // A file is for these weights in this layout only if it starts with exactly these bytes.
  [[nodiscard]] const std::string& header() const { return header_; }
  [[nodiscard]] int records() const { return static_cast<int>(offsets_.size()) - 1; }
  [[nodiscard]] size_t front_bytes() const { return offsets_.front(); }
  [[nodiscard]] size_t file_bytes() const { return offsets_.back(); }
  [[nodiscard]] size_t OffsetOf(RecordId record) const { return offsets_[record]; }
  [[nodiscard]] size_t BytesOf(RecordId record) const {
    return offsets_[record + 1] - offsets_[record];
  }

  // The checksum also covers the header and the record's number, so another file's record does not
  // pass.
  [[nodiscard]] uint64_t Checksum(RecordId record, const std::byte* content) const;

 private:
  std::string header_;
  uint64_t header_digest_ = 0;
  std::vector<size_t> offsets_;
};

}  // namespace spillway
