#pragma once

#include <functional>
#include <optional>
#include <string>

namespace spillway {

// Keys that have no character. They take the places of controls that nobody can type.
enum SpecialKey : wchar_t {
  kUpKey = 0x81,
  kDownKey,
  kDeleteKey,
  kWordLeftKey,
  kWordRightKey,
  kNewLineKey,  // Alt-Enter or Shift-Enter
  kPasteKey,
  kFirstFreeKey,
};

// Turns a terminal's bytes into keys. libedit's own reader depends on the locale, cannot be
// cancelled, and inserts the end of any escape sequence that it does not know.
class Keyboard {
 public:
  // `cancelled` is polled while waiting.
  Keyboard(int descriptor, std::function<bool()> cancelled);

  // Returns nothing at the end of the input or once cancelled. Left, Right, Home and End come as
  // the control keys of Emacs, and Alt as an escape before the key.
  std::optional<wchar_t> Next();
  // The text of the last kPasteKey, with Unix line endings.
  [[nodiscard]] const std::string& paste() const { return paste_; }

 private:
  // Waits briefly, and returns whether anything came.
  bool ReadSome();
  bool WaitForMore();
  // These return 0 for what is no key of ours.
  wchar_t ReadCharacter();
  wchar_t ReadEscape();
  wchar_t ReadPaste();

  int descriptor_;
  std::function<bool()> cancelled_;
  std::string bytes_;
  std::string paste_;
  bool at_end_ = false;
};

}  // namespace spillway
