#include "server/cli/corpus/corpus.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <optional>

#include "absl/strings/ascii.h"
#include "base/sizes.h"
#include "engine/text/json_strings.h"
#include "engine/text/utf8.h"
#include "server/api/fields.h"
#include "server/api/openai/read_conversation.h"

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

// If the extension does not say whether the file is JSONL, as with a pipe, the first line decides.
bool HasRecordLines(const std::filesystem::path& path, std::string_view bytes) {
  const std::string extension = absl::AsciiStrToLower(path.extension().string());
  if (extension == ".jsonl" || extension == ".ndjson" || extension == ".json") return true;
  bytes.remove_prefix(std::min(bytes.size(), bytes.find_first_not_of(" \t\r\n")));
  if (!bytes.starts_with('{')) return false;
  const OrderedJson first = ParseOrDiscard(bytes.substr(0, bytes.find('\n')));
  const Fields fields(first);
  return fields.Has("text") || fields.Has("messages");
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
  if (is_directory(kind)) return corpus.Error("is a folder; name a text or JSONL file");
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
  corpus.in_lines_ = HasRecordLines(path, corpus.bytes_);
  SPILLWAY_RETURN_IF_ERROR(corpus.CheckStart());
  return corpus;
}

absl::Status Corpus::CheckStart() const {
  std::string_view start = bytes_.substr(0, kCheckedCorpusBytes);
  const bool whole = start.size() == size();
  SPILLWAY_RETURN_IF_ERROR(CheckNotBinary(start));
  if (!whole) start.remove_suffix(UnfinishedUtf8Suffix(start));
  bool has_text = false;
  while (!start.empty()) {
    const std::string_view line = start.substr(0, std::min(start.find('\n'), start.size() - 1) + 1);
    start.remove_prefix(line.size());
    if (!IsValidUtf8(line)) {
      return Error(fmt::format("line {} is not valid UTF-8; convert the file to it", LineOf(line)));
    }
    if (!in_lines_) {
      has_text = has_text || !IsBlank(line);
      continue;
    }
    SPILLWAY_ASSIGN_OR_RETURN(const Document document, Read(RecordAt(OffsetOf(line))));
    const auto* text = std::get_if<std::string>(&document);
    has_text = has_text || text == nullptr || !IsBlank(*text);
  }
  if (whole && !has_text) return Error("has no text; give a file with some");
  return absl::OkStatus();
}

std::string_view Corpus::RecordAt(size_t offset) const {
  if (!in_lines_) return bytes_;
  const size_t begin = bytes_.substr(0, offset).rfind('\n') + 1;
  const size_t end = std::min(bytes_.find('\n', offset), size() - 1) + 1;
  return bytes_.substr(begin, end - begin);
}

absl::StatusOr<Document> Corpus::Read(std::string_view record) const {
  if (!in_lines_) return Document(record);
  if (IsBlank(record)) return Document(std::string());
  const OrderedJson json = ParseOrDiscard(record);
  if (json.is_string()) return Document(json.get<std::string>());
  if (!json.is_object()) {
    return ErrorIn(record,
                   "is not a JSON object or string; put one on each line, or name plain text .txt");
  }
  std::optional<Fields::Fault> fault;
  const Fields fields(json, &fault);
  Document document;
  if (fields.Has("text")) {
    document = fields.RequiredString("text");
  } else if (fields.Has("messages")) {
    Conversation chat = ReadConversation(fields);
    chat.add_generation_prompt = false;
    document = std::move(chat);
  } else {
    return ErrorIn(record, R"(has neither "text" nor "messages"; give it one of them)");
  }
  if (fault) return ErrorIn(record, "is not usable: " + MessageOf(Fields::ToStatus(fault)));
  return document;
}

absl::Status Corpus::CheckNotBinary(std::string_view part) const {
  if (part.find('\0') == std::string_view::npos) return absl::OkStatus();
  return Error("holds binary data; give plain text or JSONL, uncompressed and in UTF-8");
}

absl::Status Corpus::CheckUnchanged() const {
  return file_ == nullptr ? absl::OkStatus() : file_->CheckUnchanged();
}

absl::Status Corpus::Error(std::string_view problem) const {
  SPILLWAY_RETURN_IF_ERROR(CheckUnchanged());
  return InvalidArgument("{} {}", name_, problem);
}

absl::Status Corpus::ErrorIn(std::string_view part, std::string_view problem) const {
  return in_lines_ ? Error(fmt::format("line {} {}", LineOf(part), problem)) : Error(problem);
}

size_t Corpus::LineOf(std::string_view part) const {
  return 1 + std::ranges::count(bytes_.substr(0, OffsetOf(part)), '\n');
}

}  // namespace spillway
