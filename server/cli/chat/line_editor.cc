#include "server/cli/chat/line_editor.h"

#include <sys/ttydefaults.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cwchar>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "engine/text/utf8.h"
#include "server/cli/console.h"
#include "server/cli/signals.h"

namespace spillway {
namespace {

constexpr std::string_view kBlockQuotes = R"(""")";
constexpr std::string_view kEraseBelow = "\033[J";

enum EditorKey : wchar_t { kSendKey = kFirstFreeKey, kLineUpKey, kLineDownKey };

constexpr auto kEditorKeys = std::to_array<std::pair<wchar_t, const wchar_t*>>({
    {'\r', L"enter"},
    {'\n', L"enter"},
    {'\t', L"ed-insert"},
    {CTRL('R'), L"em-inc-search-prev"},
    {CTRL('U'), L"vi-kill-line-prev"},
    {CTRL('W'), L"ed-delete-prev-word"},
    {kUpKey, L"ed-prev-history"},
    {kDownKey, L"ed-next-history"},
    {kLineUpKey, L"ed-prev-line"},
    {kLineDownKey, L"ed-next-line"},
    {kDeleteKey, L"ed-delete-next-char"},
    {kWordLeftKey, L"ed-prev-word"},
    {kWordRightKey, L"em-next-word"},
    {kNewLineKey, L"new-line"},
    {kPasteKey, L"paste"},
    {kSendKey, L"ed-newline"},
});

std::string Narrowed(const wchar_t* begin, const wchar_t* end) {
  std::string text;
  for (; begin < end; ++begin) AppendCodePoint(*begin, text);
  return text;
}

std::wstring Widened(std::string_view text) {
  std::wstring wide;
  for (size_t at = 0; at < text.size();) wide += static_cast<wchar_t>(NextCodePoint(text, at));
  return wide;
}

winsize WindowSize() {
  winsize size{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row > 0 && size.ws_col > 0)
    return size;
  return {.ws_row = 24, .ws_col = 80};
}

// Errs on the safe side, and leaves a row for typing on.
bool FitsWindow(std::string_view text) {
  constexpr int kWidestCharacter = 8;  // a tab, or a control as libedit spells it
  const winsize window = WindowSize();
  int rows = 2;
  int column = 4;
  for (size_t at = 0; at < text.size() && rows <= window.ws_row;) {
    const auto letter = static_cast<wchar_t>(NextCodePoint(text, at));
    const int width = wcwidth(letter) < 0 ? kWidestCharacter : wcwidth(letter);
    column += width;
    if (letter != '\n' && column < window.ws_col) continue;
    ++rows;
    column = letter == '\n' ? 0 : width;
  }
  return rows <= window.ws_row;
}

// As in Python and Ollama, a message that starts with three quotes runs until the next three.
bool IsOpenBlock(std::string_view message) {
  return message.starts_with(kBlockQuotes) &&
         message.find(kBlockQuotes, kBlockQuotes.size()) == std::string_view::npos;
}

std::string WithoutBlockQuotes(std::string message) {
  absl::StripTrailingAsciiWhitespace(&message);
  const size_t quotes = kBlockQuotes.size();
  if (!message.starts_with(kBlockQuotes) || !message.ends_with(kBlockQuotes) ||
      message.size() < 2 * quotes) {
    return message;
  }
  message = message.substr(quotes, message.size() - 2 * quotes);
  absl::StripTrailingAsciiWhitespace(&message);
  return message.erase(0, message.find_first_not_of('\n'));
}

}  // namespace

bool CanEditLines() {
  const char* type = std::getenv("TERM");
  return isatty(STDIN_FILENO) != 0 && isatty(STDERR_FILENO) != 0 &&
         (type == nullptr || std::string_view(type) != "dumb");
}

LineEditor::Utf8Locale::Utf8Locale()
    : ours(newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr)), earlier(uselocale(ours)) {}

LineEditor::Utf8Locale::~Utf8Locale() {
  uselocale(earlier);
  if (ours != nullptr) freelocale(ours);
}

LineEditor::LineEditor(const std::filesystem::path& history_file)
    : history_(history_file),
      keyboard_(STDIN_FILENO,
                [this] {
                  RedrawIfDisturbed();
                  return StopRequested();
                }),
      screen_(fdopen(dup(STDERR_FILENO), "w"), std::fclose),
      complaints_(std::fopen("/dev/null", "we"), std::fclose),
      editor_(el_init("spillway", stdin, screen_.get(), complaints_.get()), el_end) {
  EditLine* editor = editor_.get();
  SPILLWAY_CHECK(editor != nullptr);
  // A container or a server often lacks the description of a newer terminal.
  const char* type = std::getenv("TERM");
  if (type == nullptr || *type == '\0' || el_set(editor, EL_TERMINAL, type) != 0) {
    el_set(editor, EL_TERMINAL, "xterm");
  }
  // libedit garbles a wrapped line when it has the terminal insert or delete characters in it.
  for (const char* capability : {"ic", "IC", "im", "dc", "DC"}) {
    el_set(editor, EL_SETTC, capability, "", nullptr);
  }
  el_set(editor, EL_CLIENTDATA, this);
  el_set(editor, EL_EDITOR, "emacs");
  el_set(editor, EL_HIST, history, history_.get());
  // The modes for editing, and for the time between messages. A paste's line endings stay as sent.
  el_set(editor, EL_SETTY, "-d", "-icrnl", "-inlcr", nullptr);
  el_set(editor, EL_SETTY, "-x", "-icrnl", "-icanon", "-echo", nullptr);
  el_set(
      editor, EL_PROMPT, +[](EditLine* from) { return Of(from).fixed_.empty() ? "> " : "... "; });
  el_wset(editor, EL_GETCFN, +[](EditLine* from, wchar_t* key) { return Of(from).NextKey(key); });
  BindKeys();
}

void LineEditor::BindKeys() {
  const auto add = [&](const wchar_t* name, unsigned char (*action)(EditLine*, wint_t)) {
    el_wset(editor_.get(), EL_ADDFN, name, name, action);
  };
  add(L"enter", [](EditLine* from, wint_t) { return Of(from).OnEnter(); });
  add(L"new-line", [](EditLine* from, wint_t) { return Of(from).Insert("\n"); });
  add(L"paste", [](EditLine* from, wint_t) { return Of(from).Insert(Of(from).keyboard_.paste()); });
  for (const auto& [key, action] : kEditorKeys) {
    el_wset(editor_.get(), EL_BIND, std::wstring(1, key).c_str(), action, nullptr);
  }
}

LineEditor& LineEditor::Of(EditLine* editor) {
  void* self = nullptr;
  el_get(editor, EL_CLIENTDATA, &self);
  return *static_cast<LineEditor*>(self);
}

std::optional<std::string> LineEditor::Read() {
  fixed_.clear();
  leaving_ = false;
  TakeResumed();
  const wchar_t* line = nullptr;
  int length = 0;
  do {
    window_ = WindowSize();
    line = el_wgets(editor_.get(), &length);
  } while (std::exchange(overflowed_, false));
  had_text_ = !fixed_.empty() || !TextBeforeCursor().empty();
  if (line == nullptr) return std::nullopt;
  std::string typed = fixed_ + Narrowed(line, line + length);
  absl::StripTrailingAsciiWhitespace(&typed);
  if (fixed_.empty() && !typed.empty()) history_.Add(typed);
  return WithoutBlockQuotes(typed);
}

void LineEditor::RedrawIfDisturbed() {
  const winsize now = WindowSize();
  if (!TakeResumed() && now.ws_col == window_.ws_col && now.ws_row == window_.ws_row) return;
  window_ = now;
  WriteNow(screen_.get(), "\r" + std::string(kEraseBelow));
  el_resize(editor_.get());
  el_set(editor_.get(), EL_REFRESH);
}

std::string LineEditor::TextBeforeCursor() const {
  const LineInfoW* line = el_wline(editor_.get());
  return Narrowed(line->buffer, line->cursor);
}

std::string LineEditor::TextAfterCursor() const {
  const LineInfoW* line = el_wline(editor_.get());
  return Narrowed(line->cursor, line->lastchar);
}

int LineEditor::NextKey(wchar_t* key) {
  if (leaving_) return 0;
  const std::optional<wchar_t> next = keyboard_.Next();
  // The cursor goes to the end first, so that the next output does not overwrite the message.
  leaving_ = !next;
  *key = next.value_or(CTRL('E'));
  const auto has_break = [](const std::string& text) {
    return text.find('\n') != std::string::npos;
  };
  if (*key == kUpKey && has_break(TextBeforeCursor())) *key = kLineUpKey;
  if (*key == kDownKey && has_break(TextAfterCursor())) *key = kLineDownKey;
  return 1;
}

unsigned char LineEditor::OnEnter() {
  const std::string before = TextBeforeCursor();
  const std::string after = TextAfterCursor();
  if (IsOpenBlock(fixed_ + before + after)) return Insert("\n");
  if (before.ends_with('\\') && after.empty()) {
    el_deletestr(editor_.get(), 1);
    return Insert("\n");
  }
  el_wpush(editor_.get(), std::wstring(1, kSendKey).c_str());
  return CC_NORM;
}

unsigned char LineEditor::Insert(const std::string& text) {
  const std::string before = TextBeforeCursor();
  std::string rest = text + TextAfterCursor();
  if (text.empty() || FitsWindow(before + rest)) {
    el_winsertstr(editor_.get(), Widened(text).c_str());
    return CC_REFRESH;
  }
  if (!rest.ends_with('\n')) rest += '\n';
  WriteNow(screen_.get(), std::string(kEraseBelow) + WithoutControls(rest));
  fixed_ += before + rest;
  overflowed_ = true;
  return CC_NEWLINE;
}

}  // namespace spillway
