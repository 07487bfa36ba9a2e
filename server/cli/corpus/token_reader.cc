#include "server/cli/corpus/token_reader.h"

#include <algorithm>

#include "base/sizes.h"
#include "engine/text/utf8.h"
#include "server/cli/signals.h"
#include "server/service/prompt/conversation.h"

namespace spillway {
namespace {

constexpr size_t kMaxPieceBytes = 16 * kMiB;
constexpr size_t kAmpleBytesPerToken = 8;
constexpr size_t kMaxWordBytes = 256;

// Returns the next offset at which a cut splits no character and, if a space is near, no word.
size_t NextCut(std::string_view text, size_t place) {
  if (place >= text.size()) return text.size();
  const size_t space = text.substr(place, kMaxWordBytes).find_first_of(" \n");
  if (space != std::string_view::npos) return place + space;
  while (place < text.size() && IsUtf8Continuation(text[place])) ++place;
  return place;
}

}  // namespace

absl::StatusOr<TokenIds> PromptPrefix(const Tokenizer& tokenizer) {
  SPILLWAY_ASSIGN_OR_RETURN(const TokenIds bare, tokenizer.Encode("a", false));
  SPILLWAY_ASSIGN_OR_RETURN(TokenIds prompt, tokenizer.Encode("a", true));
  prompt.erase(std::ranges::search(prompt, bare).begin(), prompt.end());
  return prompt;
}

absl::StatusOr<TokenIds> TokenReader::Read(size_t begin, size_t end, size_t most) {
  TokenIds tokens;
  for (size_t offset = begin; offset < end && tokens.size() < most;) {
    if (StopRequested()) return absl::CancelledError("stopped while reading the text");
    const std::string_view record = corpus_.RecordAt(offset);
    const size_t first = corpus_.OffsetOf(record);
    offset = first + record.size();
    const bool shared = record.size() > end - begin;
    if (first < begin && !shared) continue;
    SPILLWAY_RETURN_IF_ERROR(Load(record));
    const size_t from = shared ? OffsetInText(begin) : 0;
    const size_t to = shared ? OffsetInText(end) : text_.size();
    const std::string_view text = text_.substr(from, to - from);
    if (IsBlank(text)) continue;
    // A chat template writes its own special tokens.
    if (!is_chat_) {
      const std::optional<int32_t> eos = model_.tokenizer->eos_id();
      if (prefix_.empty() && eos && !tokens.empty()) tokens.push_back(*eos);
      tokens.insert(tokens.end(), prefix_.begin(), prefix_.end());
    }
    SPILLWAY_RETURN_IF_ERROR(Append(text, most, tokens));
  }
  tokens.resize(std::min(tokens.size(), most));
  return tokens;
}

absl::Status TokenReader::Load(std::string_view record) {
  if (record.data() == record_.data()) return absl::OkStatus();
  SPILLWAY_ASSIGN_OR_RETURN(Document document, corpus_.Read(record));
  const auto* chat = std::get_if<Conversation>(&document);
  is_chat_ = chat != nullptr;
  if (is_chat_) {
    if (absl::IsNotFound(model_.chat_template.status())) {
      return corpus_.ErrorIn(record,
                             R"(has "messages", but the model has no chat template; give "text")");
    }
    absl::StatusOr<TracedText> text = RenderConversation(*chat, model_);
    if (!text.ok()) return corpus_.ErrorIn(record, "is not usable: " + MessageOf(text.status()));
    held_ = *std::move(text);
  }
  auto* copy = std::get_if<std::string>(&document);
  if (copy != nullptr) held_ = TracedText(std::move(*copy), Origin::kClient);
  record_ = record;
  text_ = is_chat_ || copy != nullptr ? held_.str() : record;
  return absl::OkStatus();
}

size_t TokenReader::OffsetInText(size_t offset) const {
  const size_t first = corpus_.OffsetOf(record_);
  if (offset <= first) return 0;
  const double share = static_cast<double>(offset - first) / static_cast<double>(record_.size());
  return NextCut(text_, static_cast<size_t>(share * static_cast<double>(text_.size())));
}

absl::Status TokenReader::Append(std::string_view text, size_t most, TokenIds& tokens) const {
  while (!text.empty() && tokens.size() < most) {
    if (StopRequested()) return absl::CancelledError("stopped while reading the text");
    // The piece is longer than needed, so the cut falls among tokens that will be dropped.
    const size_t wanted = std::min(most - tokens.size(), kMaxPieceBytes / kAmpleBytesPerToken);
    const size_t cut = NextCut(text, wanted * kAmpleBytesPerToken + kMaxWordBytes);
    // Only plain text is checked, since a JSON string may hold an escaped zero.
    if (text_.data() == record_.data()) {
      SPILLWAY_RETURN_IF_ERROR(corpus_.CheckNotBinary(text.substr(0, cut)));
    }
    const absl::StatusOr<TokenIds> piece =
        is_chat_ ? model_.tokenizer->EncodeChat(held_.Copy(text.substr(0, cut)),
                                                model_.template_traits.framing_tokens, false)
                 : model_.tokenizer->Encode(text.substr(0, cut), false);
    if (!piece.ok()) return corpus_.ErrorIn(record_, "is not usable: " + MessageOf(piece.status()));
    tokens.insert(tokens.end(), piece->begin(), piece->end());
    text.remove_prefix(cut);
  }
  return absl::OkStatus();
}

}  // namespace spillway
