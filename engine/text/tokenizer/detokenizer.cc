#include "engine/text/tokenizer/detokenizer.h"

#include "engine/text/utf8.h"

namespace spillway {

Detokenizer::Detokenizer(const Tokenizer& tokenizer, std::span<const int32_t> prompt,
                         bool skip_special_tokens)
    : tokenizer_(&tokenizer), skip_special_tokens_(skip_special_tokens) {
  constexpr size_t kLongestUnfinished = 3;
  std::string tail;
  for (auto id = prompt.rbegin(); id != prompt.rend() && tail.size() < kLongestUnfinished; ++id) {
    tail.insert(0, std::string(VisibleBytes(*id)));
  }
  at_start_ = tail.empty();
  unfinished_ = tail.substr(tail.size() - UnfinishedUtf8Suffix(tail));
}

std::string Detokenizer::Push(int32_t id, bool keep) {
  std::string_view bytes = keep ? tokenizer_->TokenBytes(id) : VisibleBytes(id);
  if (at_start_ && !bytes.empty()) {
    at_start_ = false;
    if (tokenizer_->strips_leading_space() && bytes.front() == ' ') bytes.remove_prefix(1);
  }
  unfinished_ += bytes;
  const size_t finished = unfinished_.size() - UnfinishedUtf8Suffix(unfinished_);
  std::string piece;
  AppendLossyUtf8(std::string_view(unfinished_).substr(0, finished), piece);
  unfinished_.erase(0, finished);
  return piece;
}

std::string Detokenizer::Flush() {
  std::string piece;
  AppendLossyUtf8(unfinished_, piece);
  unfinished_.clear();
  return piece;
}

std::string_view Detokenizer::VisibleBytes(int32_t id) const {
  if (skip_special_tokens_ && tokenizer_->IsSpecial(id)) return {};
  return tokenizer_->TokenBytes(id);
}

}  // namespace spillway
