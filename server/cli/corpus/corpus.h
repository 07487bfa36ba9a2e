#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "engine/checkpoint/io/watched_file.h"
#include "server/cli/corpus/records.h"

namespace spillway {

// A file of text for a model to read. Plain text is one record, JSONL has one a line, and other
// JSON has one for each item.
class Corpus {
 public:
  // `flag` is the flag that named the file, and starts every error. Only the first 64 MiB are
  // checked here, so opening is quick at any size. The rest is checked when it is read.
  static absl::StatusOr<Corpus> Open(const std::string& path, const std::string& flag);

  [[nodiscard]] size_t size() const { return bytes_.size(); }
  // Returns the record that holds this byte, including what separates it from the next.
  [[nodiscard]] std::string_view RecordAt(size_t offset) const;
  [[nodiscard]] size_t OffsetOf(std::string_view part) const { return part.data() - bytes_.data(); }
  // A blank line reads as empty text.
  [[nodiscard]] absl::StatusOr<Document> Read(std::string_view record) const;
  [[nodiscard]] absl::Status CheckNotBinary(std::string_view part) const;
  // Fails if the file was cut or rewritten, which spoils whatever was read from it.
  [[nodiscard]] absl::Status CheckUnchanged() const;

  // `problem` continues a sentence that starts with the file's name.
  [[nodiscard]] absl::Status Error(std::string_view problem) const;
  // Like Error, but unless the file is plain text, it also gives the line on which `part` starts.
  [[nodiscard]] absl::Status ErrorIn(std::string_view part, std::string_view problem) const;

 private:
  enum class Layout : uint8_t { kPlain, kJsonLines, kJson };

  void FindRecords(bool named_as_json);
  // The first of `values_` that starts after this byte.
  [[nodiscard]] std::vector<std::string_view>::const_iterator ValueAfter(size_t offset) const;
  [[nodiscard]] absl::Status CheckStart() const;
  [[nodiscard]] size_t LineOf(std::string_view part) const;

  std::shared_ptr<const void> storage_;
  std::shared_ptr<const WatchedFile> file_;  // null for a pipe
  std::string_view bytes_;
  std::string name_;  // "--text wiki.txt"
  Layout layout_ = Layout::kPlain;
  std::vector<std::string_view> values_;  // the records of kJson
};

bool IsBlank(std::string_view text);

}  // namespace spillway
