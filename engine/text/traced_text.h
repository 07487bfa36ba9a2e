#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace spillway {

enum class Origin : uint8_t { kTemplate, kClient };

// A string that records which of its bytes a client wrote and which a chat template wrote, so that
// the tokenizer can keep a client from spelling a special token. It must stay shorter than 4 GiB.
//
// A `part` argument is always a view into str() of the text that it belongs to.
class TracedText {
 public:
  TracedText() = default;
  TracedText(std::string text, Origin origin);

  [[nodiscard]] const std::string& str() const { return text_; }
  [[nodiscard]] size_t size() const { return text_.size(); }
  // The memory that the text and its spans take.
  [[nodiscard]] size_t bytes() const { return text_.size() + client_spans_.size() * sizeof(Span); }

  // Returns kClient if the client wrote any byte of the part.
  [[nodiscard]] Origin OriginOf(std::string_view part) const;
  [[nodiscard]] TracedText Copy(std::string_view part) const;

  void Append(std::string_view text, Origin origin);
  void Append(const TracedText& source, std::string_view part);
  void Append(const TracedText& source) { Append(source, source.text_); }
  void Reserve(size_t size) { text_.reserve(size); }

 private:
  struct Span {
    uint32_t begin;
    uint32_t end;
  };

  [[nodiscard]] std::vector<Span>::const_iterator FirstSpanPast(size_t offset) const;
  void AddClientSpan(size_t begin, size_t end);

  std::string text_;
  std::vector<Span> client_spans_;  // sorted; none is empty, and no two touch
};

}  // namespace spillway
