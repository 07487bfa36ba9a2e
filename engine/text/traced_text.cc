#include "engine/text/traced_text.h"

#include <algorithm>
#include <utility>

namespace spillway {

TracedText::TracedText(std::string text, Origin origin) : text_(std::move(text)) {
  if (origin == Origin::kClient) AddClientSpan(0, text_.size());
}

Origin TracedText::OriginOf(std::string_view part) const {
  if (part.empty()) return Origin::kTemplate;
  const size_t begin = part.data() - text_.data();
  const auto span = FirstSpanPast(begin);
  const bool overlaps = span != client_spans_.end() && span->begin < begin + part.size();
  return overlaps ? Origin::kClient : Origin::kTemplate;
}

TracedText TracedText::Copy(std::string_view part) const {
  TracedText copy;
  copy.Append(*this, part);
  return copy;
}

void TracedText::Append(std::string_view text, Origin origin) {
  text_ += text;
  if (origin == Origin::kClient) AddClientSpan(text_.size() - text.size(), text_.size());
}

void TracedText::Append(const TracedText& source, std::string_view part) {
  if (part.empty()) return;
  const size_t begin = part.data() - source.text_.data();
  const size_t end = begin + part.size();
  const size_t place = text_.size();
  text_ += part;
  for (auto span = source.FirstSpanPast(begin);
       span != source.client_spans_.end() && span->begin < end; ++span) {
    AddClientSpan(place + std::max<size_t>(span->begin, begin) - begin,
                  place + std::min<size_t>(span->end, end) - begin);
  }
}

std::vector<TracedText::Span>::const_iterator TracedText::FirstSpanPast(size_t offset) const {
  return std::ranges::partition_point(client_spans_,
                                      [offset](const Span& span) { return span.end <= offset; });
}

void TracedText::AddClientSpan(size_t begin, size_t end) {
  if (begin == end) return;
  if (!client_spans_.empty() && client_spans_.back().end == begin) {
    client_spans_.back().end = static_cast<uint32_t>(end);
  } else {
    client_spans_.push_back({static_cast<uint32_t>(begin), static_cast<uint32_t>(end)});
  }
}

}  // namespace spillway
