#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <variant>

#include "base/status.h"
#include "engine/checkpoint/open_file.h"
#include "server/service/request.h"

namespace spillway {

// Plain text lies in the corpus, a JSONL line's text is a copy, and a chat awaits a template.
using Document = std::variant<std::string_view, std::string, Conversation>;

// A file of text for a model to read. Plain text is one record, and JSONL has one a line.
class Corpus {
 public:
  // `flag` named the file, and starts every error. Opening checks the first 64 MiB, so that it is
  // quick at any size; the rest is checked where it is read.
  static absl::StatusOr<Corpus> Open(const std::string& path, const std::string& flag);

  [[nodiscard]] size_t size() const { return bytes_.size(); }
  // The record that holds this byte, with its line's end.
  [[nodiscard]] std::string_view RecordAt(size_t offset) const;
  [[nodiscard]] size_t OffsetOf(std::string_view part) const { return part.data() - bytes_.data(); }
  // A blank line reads as empty text.
  [[nodiscard]] absl::StatusOr<Document> Read(std::string_view record) const;
  [[nodiscard]] absl::Status CheckNotBinary(std::string_view part) const;
  // Fails if the file was cut or rewritten, which spoils whatever was read from it.
  [[nodiscard]] absl::Status CheckUnchanged() const;

  // `problem` continues a sentence that starts with the file's name.
  [[nodiscard]] absl::Status Fault(std::string_view problem) const;
  // The same after the number of the line where `part` starts, if lines are records.
  [[nodiscard]] absl::Status FaultIn(std::string_view part, std::string_view problem) const;

 private:
  [[nodiscard]] absl::Status CheckStart() const;
  [[nodiscard]] size_t LineOf(std::string_view part) const;

  std::shared_ptr<const void> storage_;
  std::shared_ptr<const OpenFile> file_;  // null for a pipe
  std::string_view bytes_;
  std::string name_;  // "--text wiki.txt"
  bool in_lines_ = false;
};

bool IsBlank(std::string_view text);

}  // namespace spillway
