#include "engine/quantize/output/shard_file.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/sizes.h"
#include "engine/quantize/output/output_file.h"

namespace spillway {
namespace {

constexpr size_t kShardAlignment = 64;
constexpr size_t kShardPiece = 4 * kMiB;
constexpr size_t kLargestOddBytes = 16 * kMiB;
constexpr size_t kLargestShardHeader = 32 * kMiB;  // readers stop at 100 MB
constexpr size_t kEmptyShardBound = 2 * kShardAlignment;
// The room reserved for the header is at most one byte for this many of a full shard. If a shard
// ends up with under a quarter of that much data, the spare room is removed.
constexpr size_t kDataPerHeaderByte = 1024;

size_t BoundOnBytesOf(std::span<const NamedTensor> tensors) {
  constexpr size_t kEntryText = 96;  // the keys, the type and two offsets
  constexpr size_t kSizeText = 12;
  size_t bytes = 0;
  for (const auto& [name, tensor] : tensors) {
    bytes += tensor.bytes + name.size() + kEntryText + kSizeText * tensor.shape.size();
  }
  return bytes;
}

size_t WidthOfElements(const NamedTensor& named) {
  return ElementBytes(named.tensor.type).value_or(1);
}

}  // namespace

std::string JsonQuoted(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

ShardFile::ShardFile(const std::filesystem::path& path, size_t most_bytes)
    : most_bytes_(most_bytes),
      error_(file_.Open(path, O_RDWR | O_CREAT | O_EXCL)),
      header_(R"({"__metadata__":{"format":"pt"})"),  // transformers insists on it
      data_start_(RoundUp(std::min(most_bytes / kDataPerHeaderByte, kMiB), kShardAlignment)),
      size_bound_(kEmptyShardBound) {}

bool ShardFile::HasRoomFor(std::span<const NamedTensor> tensors) const {
  if (size_bound_ == kEmptyShardBound) return true;
  return odd_bytes_ <= kLargestOddBytes && header_.size() <= kLargestShardHeader &&
         data_start_ + size_bound_ + BoundOnBytesOf(tensors) <= most_bytes_;
}

absl::Status ShardFile::Add(std::span<const NamedTensor> tensors) {
  size_bound_ += BoundOnBytesOf(tensors);
  for (const NamedTensor& named : tensors) {
    if (named.tensor.bytes % kShardAlignment == 0) {
      Append(named);
      continue;
    }
    // The data is copied, since the caller's memory may be borrowed, or be part of something much
    // larger.
    const Tensor& tensor = named.tensor;
    SPILLWAY_ASSIGN_OR_RETURN(const Tensor rows, tensor.CopiedInto(nullptr));
    const auto copy =
        std::make_shared<std::vector<std::byte>>(rows.data.get(), rows.data.get() + rows.bytes);
    odd_tensors_.push_back(
        {named.name, {tensor.type, tensor.shape, {copy, copy->data()}, tensor.bytes}});
    odd_bytes_ += tensor.bytes + sizeof(NamedTensor);
  }
  return status();
}

absl::StatusOr<size_t> ShardFile::Finish() && {
  std::ranges::stable_sort(odd_tensors_, std::greater(), WidthOfElements);
  for (const NamedTensor& named : odd_tensors_) Append(named);
  header_ += '}';
  const size_t least_start = RoundUp(sizeof(uint64_t) + header_.size(), kShardAlignment);
  if (least_start > data_start_ || data_bytes_ < data_start_ * (kDataPerHeaderByte / 4)) {
    MoveDataTo(least_start);
  }
  const uint64_t header_bytes = data_start_ - sizeof(uint64_t);
  header_.resize(header_bytes, ' ');
  WriteAt(0, &header_bytes, sizeof(header_bytes));
  WriteAt(sizeof(header_bytes), header_.data(), header_bytes);
  const size_t size = data_start_ + data_bytes_;
  if (!error_) error_ = file_.Resize(size);
  if (!error_) error_ = file_.Close();
  SPILLWAY_RETURN_IF_ERROR(status());
  return size;
}

// Writes in pieces, so that only one piece at a time is gathered or mapped from the source.
void ShardFile::Append(const NamedTensor& named) {
  const Tensor& tensor = named.tensor;
  const size_t width = WidthOfElements(named);
  for (size_t done = 0; done < tensor.bytes && !error_; done += kShardPiece) {
    const size_t bytes = std::min(kShardPiece, tensor.bytes - done);
    const Tensor part = tensor.Part(done / width, {static_cast<int64_t>(bytes / width)});
    WriteAt(data_start_ + data_bytes_ + done, part.Aligned().get(), bytes);
  }
  header_ += fmt::format(R"(,{}:{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})",
                         JsonQuoted(named.name), tensor.type, FormatShape(tensor.shape),
                         data_bytes_, data_bytes_ + tensor.bytes);
  data_bytes_ += tensor.bytes;
}

void ShardFile::WriteAt(size_t offset, const void* data, size_t bytes) {
  if (!error_) error_ = file_.Write(offset, data, bytes);
}

void ShardFile::MoveDataTo(size_t start) {
  std::vector<std::byte> buffer(std::min(kShardPiece, data_bytes_));
  for (size_t done = 0; done < data_bytes_ && !error_; done += buffer.size()) {
    const size_t bytes = std::min(buffer.size(), data_bytes_ - done);
    const size_t first = start < data_start_ ? done : data_bytes_ - done - bytes;
    error_ = file_.Read(data_start_ + first, buffer.data(), bytes);
    if (error_ == kEndOfFile) error_ = std::make_error_code(std::errc::io_error);
    WriteAt(start + first, buffer.data(), bytes);
  }
  data_start_ = start;
}

absl::Status ShardFile::status() const {
  return error_ ? CannotWrite(file_.path(), error_) : absl::OkStatus();
}

}  // namespace spillway
