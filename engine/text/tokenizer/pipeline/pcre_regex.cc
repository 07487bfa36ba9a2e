#include "engine/text/tokenizer/pipeline/pcre_regex.h"

#include <pcre2.h>

#include <algorithm>
#include <new>
#include <string>

#include "engine/text/interruption.h"
#include "engine/text/tokenizer/pipeline/components.h"
#include "engine/text/utf8.h"

namespace spillway {
namespace {

// One thread's working memory for any pattern.
class MatchScratch {
 public:
  MatchScratch() {
    if (!data_ || !context_) throw std::bad_alloc();
    pcre2_jit_stack_assign(context_.get(), nullptr, stack_.get());
  }

  // Returns PCRE2's code, and on success sets the bounds of the first match at or after `from`.
  int Find(const pcre2_code* code, std::string_view text, size_t from, size_t& begin, size_t& end) {
    // The limit grows with the text, since a long run of one character backtracks a few times for
    // each byte.
    const size_t limit = std::min<size_t>(10'000'000 + (32 * text.size()), UINT32_MAX);
    pcre2_set_match_limit(context_.get(), static_cast<uint32_t>(limit));
    const int result = pcre2_match(code, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                                   from, PCRE2_NO_UTF_CHECK, data_.get(), context_.get());
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(data_.get());
    if (result >= 0) {
      begin = bounds[0];
      end = bounds[1];
    }
    return result;
  }

 private:
  // This only reserves addresses. Only a pattern that repeats a group touches the pages.
  static constexpr size_t kMaxStackBytes = size_t{256} << 20;

  template <typename T>
  using Owned = std::unique_ptr<T, void (*)(T*)>;

  Owned<pcre2_match_data> data_{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Owned<pcre2_match_context> context_{pcre2_match_context_create(nullptr),
                                      pcre2_match_context_free};
  Owned<pcre2_jit_stack> stack_{pcre2_jit_stack_create(size_t{32} << 10, kMaxStackBytes, nullptr),
                                pcre2_jit_stack_free};
};

// The classes are spelled out, because PCRE2's \s also matches U+180E, and its \w lacks marks.
std::string TranslateEscape(char letter, bool in_class) {
  const std::string word = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
  if (letter == 's') return R"(\p{White_Space})";
  if (letter == 'S') return R"(\P{White_Space})";
  if (in_class) return letter == 'w' ? word : std::string{'\\', letter};
  // Outside a class, Oniguruma counts these numerals too.
  if (letter == 'w') return "[" + word + "¹²³¼½¾]";
  if (letter == 'W') return "[^" + word + "¹²³¼½¾]";
  return {'\\', letter};
}

absl::StatusOr<std::string> TranslateRegex(std::string_view regex) {
  std::string translated;
  bool in_class = false;
  for (size_t i = 0; i < regex.size(); ++i) {
    const std::string_view rest = regex.substr(i);
    if (rest[0] == '\\' && rest.size() > 1) {
      translated += TranslateEscape(regex[++i], in_class);
      continue;
    }
    // PCRE2 would silently read nested classes and intersections as plain characters.
    if (in_class && (rest[0] == '[' || rest.starts_with("&&"))) {
      return UnsupportedComponent("pattern", regex);
    }
    if (rest[0] == '[' || rest[0] == ']') in_class = rest[0] == '[';
    translated += rest[0];
  }
  return translated;
}

}  // namespace

absl::StatusOr<PcreRegex> PcreRegex::Compile(std::string_view source, uint32_t options) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                                   options | PCRE2_UTF, &error, &offset, nullptr);
  if (code == nullptr) return UnsupportedComponent("pattern", source);
  // Where executable memory is forbidden this fails, and PCRE2 interprets the pattern instead.
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
  PcreRegex pattern;
  pattern.code_.reset(code, pcre2_code_free);
  return pattern;
}

absl::StatusOr<PcreRegex> PcreRegex::FromRegex(std::string_view regex) {
  SPILLWAY_ASSIGN_OR_RETURN(const std::string translated, TranslateRegex(regex));
  return Compile(translated, PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C);
}

absl::StatusOr<PcreRegex> PcreRegex::FromLiteral(std::string_view literal) {
  return Compile(literal, PCRE2_LITERAL);
}

absl::StatusOr<PcreRegex> PcreRegex::FromJson(const JsonFields& component) {
  const JsonFields pattern = component.Section("pattern");
  if (const auto regex = pattern.String("Regex")) return FromRegex(*regex);
  return FromLiteral(pattern.RequiredString("String"));
}

absl::Status PcreRegex::Partition(std::string_view text, Visitor visit) const {
  thread_local MatchScratch scratch;
  size_t visited = 0;
  for (size_t from = 0; from < text.size();) {
    size_t begin = 0;
    size_t end = 0;
    const int result = scratch.Find(code_.get(), text, from, begin, end);
    if (result == PCRE2_ERROR_NOMATCH) break;
    if (result < 0) {
      return InvalidArgument("the tokenizer's pattern gave up on this text; send a shorter one");
    }
    AllowInterruption(1 + end - from);
    if (begin > visited) {
      SPILLWAY_RETURN_IF_ERROR(visit(text.substr(visited, begin - visited), false));
    }
    if (end > visited || end == 0) {
      SPILLWAY_RETURN_IF_ERROR(visit(text.substr(begin, end - begin), true));
    }
    visited = from = end;
    if (begin == end && from < text.size()) NextCodePoint(text, from);
  }
  return visited < text.size() ? visit(text.substr(visited), false) : absl::OkStatus();
}

}  // namespace spillway
