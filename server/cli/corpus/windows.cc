#include "server/cli/corpus/windows.h"

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "base/sizes.h"
#include "engine/text/utf8.h"
#include "server/cli/signals.h"
#include "server/service/errors.h"
#include "server/service/prompt/prompts.h"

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

// Returns what the tokenizer puts before a prompt: BOS, or nothing.
absl::StatusOr<TokenIds> PromptPrefix(const Tokenizer& tokenizer) {
  SPILLWAY_ASSIGN_OR_RETURN(const TokenIds bare, tokenizer.Encode("a", false));
  SPILLWAY_ASSIGN_OR_RETURN(TokenIds prompt, tokenizer.Encode("a", true));
  prompt.erase(std::ranges::search(prompt, bare).begin(), prompt.end());
  return prompt;
}

std::string JoinMessages(const Conversation& chat) {
  std::string text;
  for (const ChatMessage& message : chat.messages)
    text += (text.empty() ? "" : "\n\n") + message.content;
  return text;
}

// Tokenizes byte ranges of a corpus, reading little more than is asked for. Each document starts
// with `prefix`. If that is empty, documents are separated by the end token.
class TokenReader {
 public:
  TokenReader(const Corpus& corpus, const ServedModel& model, TokenIds prefix)
      : corpus_(corpus), model_(model), prefix_(std::move(prefix)) {}

  // Returns up to `most` tokens from between two offsets. A record belongs to the range in which it
  // starts, unless it is longer than a range, in which case each range gets its share of the text.
  absl::StatusOr<TokenIds> Read(size_t begin, size_t end, size_t most);

 private:
  absl::Status Load(std::string_view record);
  [[nodiscard]] size_t OffsetInText(size_t offset) const;
  absl::Status Append(std::string_view text, size_t most, TokenIds& tokens) const;

  const Corpus& corpus_;
  const ServedModel& model_;
  TokenIds prefix_;

  // The record read last.
  std::string_view record_;
  TracedText held_;
  std::string_view text_;  // the record itself, or `held_`
  bool is_chat_ = false;
};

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
  const bool has_template = !absl::IsNotFound(model_.chat_template.status());
  if (const auto* alpaca = std::get_if<AlpacaRecord>(&document)) {
    document = has_template ? Document(alpaca->chat) : Document(JoinMessages(alpaca->chat));
  }
  const auto* chat = std::get_if<Conversation>(&document);
  is_chat_ = chat != nullptr;
  if (is_chat_) {
    if (!has_template) {
      return corpus_.ErrorIn(record,
                             R"(is a chat, but the model has no chat template; give "text")");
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

// With this many bytes for each token wanted, each window can be filled from its own range of the
// file.
constexpr size_t kBytesWorthSampling = 16;

void CutIntoWindows(std::span<const int32_t> tokens, const TokenIds& prefix, size_t length,
                    TokenWindows& windows) {
  while (!tokens.empty()) {
    if (std::ranges::equal(tokens.first(std::min(tokens.size(), prefix.size())), prefix)) {
      tokens = tokens.subspan(prefix.size());
    }
    const size_t taken = std::min(tokens.size(), length - prefix.size());
    TokenIds window = prefix;
    window.insert(window.end(), tokens.begin(), tokens.begin() + static_cast<ptrdiff_t>(taken));
    tokens = tokens.subspan(taken);
    if (taken > 0 && window.size() > 1) windows.push_back(std::move(window));
  }
}

// Up to `most` windows from the start of each of `ranges` equal parts of the corpus.
absl::StatusOr<TokenWindows> ReadWindows(const Corpus& corpus, const ServedModel& model,
                                         size_t length, size_t ranges, size_t most) {
  SPILLWAY_ASSIGN_OR_RETURN(const TokenIds prefix, PromptPrefix(*model.tokenizer));
  if (prefix.size() >= length) {
    return InvalidArgument("this model's prompts open with {} tokens; raise --window-tokens",
                           prefix.size());
  }
  TokenReader reader(corpus, model, prefix);
  TokenWindows windows;
  for (size_t index = 0; index < ranges; ++index) {
    SPILLWAY_ASSIGN_OR_RETURN(const TokenIds tokens,
                              reader.Read(corpus.size() * index / ranges,
                                          corpus.size() * (index + 1) / ranges, most * length));
    const size_t limit = windows.size() + most;
    CutIntoWindows(tokens, prefix, length, windows);
    windows.resize(std::min(windows.size(), limit));
  }
  SPILLWAY_RETURN_IF_ERROR(corpus.CheckUnchanged());
  if (windows.empty()) return corpus.Error("has fewer than two tokens; give more text");
  return windows;
}

absl::Status CheckVocabulary(const TokenWindows& windows, const Corpus& corpus,
                             const Tokenizer& tokenizer, int vocab_size) {
  for (const TokenIds& window : windows) {
    const int32_t highest = std::ranges::max(window);
    if (highest < vocab_size) continue;
    return corpus.Error(
        fmt::format("has the token {} (id {}), but the model has only {} tokens; take it out, or "
                    "use the model's own tokenizer",
                    Printable(tokenizer.TokenText(highest)), highest, vocab_size));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<int> ChooseWindowTokens(std::optional<int> given, int context) {
  if (given.value_or(0) > context) {
    return InvalidArgument("--window-tokens is more than the context; use {} or less", context);
  }
  return given.value_or(std::min(kDefaultWindowTokens, context));
}

absl::StatusOr<TokenWindows> LeadingWindows(const Corpus& corpus, const ServedModel& model,
                                            const WindowRequest& request) {
  SPILLWAY_ASSIGN_OR_RETURN(TokenWindows windows,
                            ReadWindows(corpus, model, request.tokens, 1, request.count));
  SPILLWAY_RETURN_IF_ERROR(CheckVocabulary(windows, corpus, *model.tokenizer, request.vocab_size));
  return windows;
}

absl::StatusOr<TokenWindows> SpreadWindows(const Corpus& corpus, const ServedModel& model,
                                           const WindowRequest& request) {
  const size_t count = request.count;
  const bool sampled = corpus.size() > std::max(kMiB, kBytesWorthSampling * count * request.tokens);
  SPILLWAY_ASSIGN_OR_RETURN(
      TokenWindows windows,
      ReadWindows(corpus, model, request.tokens, sampled ? count : 1, sampled ? 1 : INT32_MAX));
  if (windows.size() > count) {
    TokenWindows chosen(count);
    for (size_t index = 0; index < count; ++index) {
      chosen[index] = std::move(windows[index * windows.size() / count]);
    }
    windows = std::move(chosen);
  }
  SPILLWAY_RETURN_IF_ERROR(CheckVocabulary(windows, corpus, *model.tokenizer, request.vocab_size));
  return windows;
}

}  // namespace spillway
