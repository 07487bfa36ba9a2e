#include "server/cli/corpus/corpus.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/ascii.h"
#include "base/sizes.h"
#include "engine/text/utf8.h"
#include "server/api/fields.h"
#include "server/cli/corpus/json_values.h"

namespace spillway {
namespace {

constexpr size_t kCheckedCorpusBytes = 64 * kMiB;
constexpr size_t kMaxPipedBytes = 256 * kMiB;

absl::StatusOr<std::string> ReadPipe(const std::string& path) {
  std::ifstream pipe(path, std::ios::binary);
  std::string bytes;
  std::string block(kMiB, '\0');
  while (pipe && bytes.size() <= kMaxPipedBytes) {
    pipe.read(block.data(), std::ssize(block));
    bytes.append(block, 0, pipe.gcount());
  }
  if (pipe.eof()) return bytes;
  if (!pipe) return InvalidArgument("cannot be read; check its permissions");
  return InvalidArgument("gives more than {}; save it as a file", FormatBytes(kMaxPipedBytes));
}

bool IsNamedAsJson(const std::filesystem::path& path) {
  const std::string extension = absl::AsciiStrToLower(path.extension().string());
  return extension == ".jsonl" || extension == ".ndjson" || extension == ".json";
}

}  // namespace

bool IsBlank(std::string_view text) {
  return text.find_first_not_of(" \t\r\n\v\f") == std::string_view::npos;
}

absl::StatusOr<Corpus> Corpus::Open(const std::string& path, const std::string& flag) {
  Corpus corpus;
  corpus.name_ = flag + " " + path;
  std::error_code error;
  const std::filesystem::file_status kind = std::filesystem::status(path, error);
  if (kind.type() == std::filesystem::file_type::not_found) {
    return corpus.Error("does not exist; check the path");
  }
  if (is_directory(kind)) return corpus.Error("is a folder; name a text or JSON file");
  if (is_fifo(kind) || is_character_file(kind)) {
    absl::StatusOr<std::string> piped = ReadPipe(path);
    if (!piped.ok()) return corpus.Error(MessageOf(piped.status()));
    const auto held = std::make_shared<std::string>(*std::move(piped));
    corpus.bytes_ = *held;
    corpus.storage_ = held;
  } else {
    const absl::StatusOr<MappedFile> file = MapFile(path);
    if (!file.ok()) return InvalidArgument("{}: {}", flag, MessageOf(file.status()));
    corpus.bytes_ = file->text();
    corpus.storage_ = file->data;
    corpus.file_ = file->source;
  }
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (corpus.bytes_.starts_with(kByteOrderMark)) corpus.bytes_.remove_prefix(kByteOrderMark.size());
  corpus.FindRecords(IsNamedAsJson(path));
  SPILLWAY_RETURN_IF_ERROR(corpus.CheckStart());
  return corpus;
}

// If the name does not say that the file is JSON, as with a pipe, its first record decides.
void Corpus::FindRecords(bool named_as_json) {
  const std::string_view text =
      bytes_.substr(std::min(size(), bytes_.find_first_not_of(" \t\r\n")));
  if (!named_as_json && !text.starts_with('{') && !text.starts_with('[')) return;
  if (IsJsonLines(text)) {
    const std::string_view line = text.substr(0, text.find('\n'));
    if (named_as_json || LooksLikeRecord(ParseOrDiscard(line))) layout_ = Layout::kJsonLines;
    return;
  }
  std::vector<std::string_view> values = SplitJsonRecords(text);
  const auto is_string = [](std::string_view value) { return value.starts_with('"'); };
  if (named_as_json || (!values.empty() && (LooksLikeRecord(ParseOrDiscard(values.front())) ||
                                            std::ranges::all_of(values, is_string)))) {
    layout_ = Layout::kJson;
    values_ = std::move(values);
  }
}

absl::Status Corpus::CheckStart() const {
  std::string_view start = bytes_.substr(0, kCheckedCorpusBytes);
  const bool whole = start.size() == size();
  SPILLWAY_RETURN_IF_ERROR(CheckNotBinary(start));
  if (!whole) start.remove_suffix(UnfinishedUtf8Suffix(start));
  for (std::string_view rest = start; !rest.empty();) {
    const std::string_view line = rest.substr(0, std::min(rest.find('\n'), rest.size() - 1) + 1);
    rest.remove_prefix(line.size());
    if (!IsValidUtf8(line)) {
      return Error(fmt::format("line {} is not valid UTF-8; convert the file to it", LineOf(line)));
    }
  }
  bool has_text = layout_ == Layout::kPlain && !IsBlank(start);
  for (size_t offset = 0; layout_ != Layout::kPlain && offset < start.size();) {
    const std::string_view record = RecordAt(offset);
    offset += record.size();
    SPILLWAY_ASSIGN_OR_RETURN(const Document document, Read(record));
    const auto* text = std::get_if<std::string>(&document);
    has_text = has_text || text == nullptr || !IsBlank(*text);
  }
  if (whole && !has_text) return Error("has no text; give a file with some");
  return absl::OkStatus();
}

std::vector<std::string_view>::const_iterator Corpus::ValueAfter(size_t offset) const {
  return std::ranges::upper_bound(values_, offset, {},
                                  [&](std::string_view value) { return OffsetOf(value); });
}

std::string_view Corpus::RecordAt(size_t offset) const {
  if (layout_ == Layout::kPlain) return bytes_;
  if (layout_ == Layout::kJson) {
    const auto next = ValueAfter(offset);
    const size_t begin = next == values_.begin() ? 0 : OffsetOf(*(next - 1));
    return bytes_.substr(begin, (next == values_.end() ? size() : OffsetOf(*next)) - begin);
  }
  const size_t begin = bytes_.substr(0, offset).rfind('\n') + 1;
  const size_t end = std::min(bytes_.find('\n', offset), size() - 1) + 1;
  return bytes_.substr(begin, end - begin);
}

absl::StatusOr<Document> Corpus::Read(std::string_view record) const {
  if (layout_ == Layout::kPlain) return Document(record);
  if (layout_ == Layout::kJson) {
    const auto next = ValueAfter(OffsetOf(record));
    record = next == values_.begin() ? "" : *(next - 1);
  }
  // A line that was cut out of an array keeps its comma.
  record = record.substr(0, record.find_last_not_of(" \t\r\n,") + 1);
  if (IsBlank(record)) return Document(std::string());
  absl::StatusOr<Document> document = ReadDocument(ParseOrDiscard(record));
  if (!document.ok()) return ErrorIn(record, MessageOf(document.status()));
  return document;
}

absl::Status Corpus::CheckNotBinary(std::string_view part) const {
  if (part.find('\0') == std::string_view::npos) return absl::OkStatus();
  return Error("holds binary data; give plain text or JSON, uncompressed and in UTF-8");
}

absl::Status Corpus::CheckUnchanged() const {
  return file_ == nullptr ? absl::OkStatus() : file_->CheckUnchanged();
}

absl::Status Corpus::Error(std::string_view problem) const {
  SPILLWAY_RETURN_IF_ERROR(CheckUnchanged());
  return InvalidArgument("{} {}", name_, problem);
}

absl::Status Corpus::ErrorIn(std::string_view part, std::string_view problem) const {
  if (layout_ == Layout::kPlain) return Error(problem);
  // All of an array may be on one line.
  const ptrdiff_t number = ValueAfter(OffsetOf(part)) - values_.begin();
  const std::string record = values_.size() > 1 ? fmt::format(" (record {})", number) : "";
  return Error(fmt::format("line {}{} {}", LineOf(part), record, problem));
}

size_t Corpus::LineOf(std::string_view part) const {
  return 1 + std::ranges::count(bytes_.substr(0, OffsetOf(part)), '\n');
}

}  // namespace spillway
