#include "server/cli/terminal.h"

#include <termios.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <tuple>

#include "engine/text/utf8.h"

namespace spillway {
namespace {

constexpr std::string_view kMarkPastes = "\033[?2004h";
constexpr std::string_view kStopMarkingPastes = "\033[?2004l";
// SIGINT and SIGTERM are left to CatchStopSignals, and SIGBUS to the mapped files.
constexpr std::array kLeavingSignals = {SIGTSTP, SIGHUP,  SIGQUIT, SIGABRT, SIGSEGV, SIGILL,
                                        SIGFPE,  SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU};

termios original_modes;
std::array<struct sigaction, NSIG> earlier_actions;
std::atomic<bool> terminal_guarded = false;
std::atomic<bool> process_resumed = false;

void SendToTerminal(std::string_view code) {
  std::ignore = write(STDERR_FILENO, code.data(), code.size());
}

// Gives the signal its earlier effect. That returns if the process was only suspended.
void OnLeavingSignal(int signal) {
  const int saved_errno = errno;
  termios modes{};
  tcgetattr(STDIN_FILENO, &modes);
  RestoreTerminal();
  struct sigaction ours{};
  sigaction(signal, &earlier_actions[signal], &ours);
  raise(signal);
  sigaction(signal, &ours, nullptr);
  tcsetattr(STDIN_FILENO, TCSANOW, &modes);
  SendToTerminal(kMarkPastes);
  process_resumed = true;
  errno = saved_errno;
}

}  // namespace

std::string WithoutControls(std::string_view text) {
  constexpr char32_t kControlPictures = 0x2400;
  std::string valid;
  AppendLossyUtf8(text, valid);
  std::string safe;
  for (size_t position = 0; position < valid.size();) {
    const char32_t letter = NextCodePoint(valid, position);
    if (letter == '\r') continue;
    if (letter >= 0x7F && letter < 0xA0) {
      safe += kReplacementCharacter;
    } else {
      const bool acts = letter < ' ' && letter != '\n' && letter != '\t';
      AppendCodePoint(acts ? kControlPictures + letter : letter, safe);
    }
  }
  return safe;
}

TerminalGuard::TerminalGuard() {
  tcgetattr(STDIN_FILENO, &original_modes);
  terminal_guarded = true;
  struct sigaction action{};
  action.sa_handler = OnLeavingSignal;
  action.sa_flags = SA_RESTART | SA_NODEFER;
  for (const int signal : kLeavingSignals) sigaction(signal, &action, &earlier_actions[signal]);
  SendToTerminal(kMarkPastes);
}

TerminalGuard::~TerminalGuard() {
  for (const int signal : kLeavingSignals) sigaction(signal, &earlier_actions[signal], nullptr);
  RestoreTerminal();
  terminal_guarded = false;
}

void RestoreTerminal() {
  if (!terminal_guarded) return;
  SendToTerminal(kStopMarkingPastes);
  tcsetattr(STDIN_FILENO, TCSANOW, &original_modes);
}

bool TakeResumed() { return process_resumed.exchange(false); }

}  // namespace spillway
