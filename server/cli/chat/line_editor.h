#pragma once

#include <histedit.h>
#include <sys/ioctl.h>

#include <clocale>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "server/cli/chat/input_history.h"
#include "server/cli/chat/keyboard.h"
#include "server/cli/terminal.h"

namespace spillway {

// Whether stdin and stderr are a terminal that can move its cursor.
bool CanEditLines();

// Lets the user write messages of one or several lines, with libedit. While it lives, keys are not
// echoed, so whatever is typed or pasted during a reply waits for the next prompt. It must stay on
// the thread that made it.
class LineEditor {
 public:
  explicit LineEditor(const std::filesystem::path& history_file);
  LineEditor(const LineEditor&) = delete;
  LineEditor& operator=(const LineEditor&) = delete;

  // Prompts for a message. Returns nothing at the end of the input or after a stop signal.
  std::optional<std::string> Read();
  // Whether anything had been typed when Read last returned.
  [[nodiscard]] bool had_text() const { return had_text_; }

 private:
  // libedit measures and converts characters by the thread's locale, which the user's may not suit.
  struct Utf8Locale {
    Utf8Locale();
    ~Utf8Locale();
    locale_t ours;
    locale_t earlier;
  };

  static LineEditor& Of(EditLine* editor);
  void BindKeys();
  void RedrawIfDisturbed();
  [[nodiscard]] std::string TextBeforeCursor() const;
  [[nodiscard]] std::string TextAfterCursor() const;

  // libedit's callbacks.
  int NextKey(wchar_t* key);
  unsigned char OnEnter();
  unsigned char Insert(const std::string& text);

  Utf8Locale locale_;
  TerminalGuard guard_;
  InputHistory history_;
  Keyboard keyboard_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> screen_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> complaints_;
  std::unique_ptr<EditLine, decltype(&el_end)> editor_;
  winsize window_{};
  // libedit cannot edit more than a screenful, so a longer message's start is moved here.
  std::string fixed_;
  bool overflowed_ = false;
  bool leaving_ = false;
  bool had_text_ = false;
};

}  // namespace spillway
