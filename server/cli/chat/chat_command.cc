#include "server/cli/chat/chat_command.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "server/batcher/batcher.h"
#include "server/cli/chat/line_editor.h"
#include "server/cli/chat/line_reader.h"
#include "server/cli/chat/slash_commands.h"
#include "server/cli/console.h"
#include "server/cli/signals.h"
#include "server/cli/terminal.h"
#include "server/service/service.h"

namespace spillway {
namespace {

// A base model seldom stops by itself.
constexpr int kContinuationTokens = 128;
// Old turns are dropped to leave the reply this much room, or a quarter of the context if less.
constexpr int kReplyRoomTokens = 1024;

// A program that reads a pipe gets the text as the model wrote it.
bool ShowModelText(std::FILE* stream, const std::string& text) {
  return WriteNow(stream, isatty(fileno(stream)) != 0 ? WithoutControls(text) : text);
}

class TerminalChat {
 public:
  TerminalChat(Service& service, const ServedModel& model, const ChatFlags& flags)
      : service_(service), model_(model), flags_(flags) {
    Forget();
    if (CanEditLines()) editor_.emplace(flags.no_history ? "" : DefaultHistoryFile());
  }

  absl::Status Run() {
    if (interactive_)
      TellUser("/help lists commands and keys. Ctrl-C stops a reply, and Ctrl-D leaves.");
    while (output_open_ && !StopRequested()) {
      const std::optional<std::string> message = NextMessage();
      if (!message) break;
      const SlashCommand command = ParseSlashCommand(*message);
      if (command == SlashCommand::kExit) break;
      if (message->empty() || RunSlashCommand(command)) continue;
      absl::Status status = model_.chat_template.ok() ? Answer(*message) : Reply(*message).status();
      // A person can rephrase; a script should not carry on with a gap in its answers.
      if (!status.ok() && !(interactive_ && service_.health().ok())) return status;
      if (!status.ok()) TellUser("error: " + WithoutControls(MessageOf(status)));
      if (interactive_) ClearInterrupt();
    }
    return absl::OkStatus();
  }

 private:
  // Returns nothing when it is time to leave.
  std::optional<std::string> NextMessage() {
    if (!interactive_) return lines_.Next(StopRequested);
    for (bool warned = false;;) {
      WriteNow(stderr, editor_ ? "\n" : "\n> ");
      std::optional<std::string> message = editor_ ? editor_->Read() : lines_.Next(StopRequested);
      if (message) return message;
      TellUser("");
      if (!InterruptRequested() || TerminationRequested()) return std::nullopt;
      ClearInterrupt();
      const bool was_empty = !editor_ || !editor_->had_text();
      if (std::exchange(warned, was_empty) && was_empty) return std::nullopt;
      if (warned) TellUser("Press Ctrl-C again to leave.");
    }
  }

  // Returns false for a message that is the model's to answer.
  bool RunSlashCommand(SlashCommand command) {
    if (command == SlashCommand::kHelp) {
      TellUser(std::string(kChatHelp));
    } else if (command == SlashCommand::kClear) {
      Forget();
      TellUser("The conversation is forgotten.");
    } else if (command == SlashCommand::kUnknown && interactive_) {
      TellUser("That is no command; see /help, or start with a space to send it to the model.");
    } else {
      return false;
    }
    return true;
  }

  void Forget() {
    history_ = {};
    if (!flags_.system.empty()) history_.messages.push_back({"system", flags_.system});
  }

  // A failure leaves the history as it was.
  absl::Status Answer(const std::string& question) {
    Conversation conversation = history_;
    conversation.messages.push_back({"user", question});
    const int room = std::min(flags_.max_tokens.value_or(kReplyRoomTokens), model_.max_context / 4);
    SPILLWAY_ASSIGN_OR_RETURN(const int dropped,
                              DropOldTurns(conversation, model_.max_context - room,
                                           [this](const auto& turns) { return Count(turns); }));
    SPILLWAY_ASSIGN_OR_RETURN(std::string answer, Reply(conversation));
    if (dropped > 0) TellUser("(the context was full, so the oldest turns were dropped)");
    conversation.messages.push_back({"assistant", std::move(answer)});
    history_ = std::move(conversation);
    return absl::OkStatus();
  }

  [[nodiscard]] absl::StatusOr<size_t> Count(const Conversation& conversation) const {
    SPILLWAY_ASSIGN_OR_RETURN(const TokenIds tokens, service_.Tokenize({.prompt = conversation},
                                                                       *service_.AdmitUnchecked()));
    return tokens.size();
  }

  // Prints the reply as it arrives, with its reasoning on stderr. A reply that the user interrupts
  // is still returned.
  absl::StatusOr<std::string> Reply(Prompt prompt) {
    GenerationRequest request{.stream = true};
    request.prompts.push_back(std::move(prompt));
    request.sampling.temperature = flags_.temperature;
    request.stopping.max_tokens = flags_.max_tokens;
    if (!model_.chat_template.ok()) request.stopping.fallback_max_tokens = kContinuationTokens;

    std::string text;
    bool thinking = false;
    absl::Status status = service_.GenerateAndWait(std::move(request), [&](const Update& update) {
      for (const ReplyChoice& piece : update.choices) {
        if (!piece.reasoning.empty()) ShowModelText(stderr, piece.reasoning);
        thinking = thinking || !piece.reasoning.empty();
        if ((!piece.text.empty() || piece.finish) && std::exchange(thinking, false)) {
          WriteNow(stderr, "\n\n");
        }
        text += piece.text;
        output_open_ = output_open_ && ShowModelText(stdout, piece.text);
      }
      return output_open_ && !StopRequested();
    });
    const bool failed = !status.ok() && !absl::IsCancelled(status);
    if (!failed || !text.empty()) WriteNow(stdout, "\n");
    if (failed) return status;
    return text;
  }

  Service& service_;
  const ServedModel& model_;
  const ChatFlags& flags_;
  const bool interactive_ = isatty(STDIN_FILENO) != 0;
  std::optional<LineEditor> editor_;
  LineReader lines_{STDIN_FILENO};  // where there is no editor
  Conversation history_;
  bool output_open_ = true;
};

}  // namespace

absl::StatusOr<int> DropOldTurns(Conversation& conversation, size_t budget,
                                 const TokenCounter& count_tokens) {
  std::vector<ChatMessage>& messages = conversation.messages;
  const int first = !messages.empty() && messages.front().role == "system" ? 1 : 0;
  int dropped = 0;
  // A question goes with its answer, because templates insist that the roles alternate.
  for (; std::ssize(messages) > first + 2; ++dropped) {
    SPILLWAY_ASSIGN_OR_RETURN(const size_t tokens, count_tokens(conversation));
    if (tokens <= budget) break;
    messages.erase(messages.begin() + first, messages.begin() + first + 2);
  }
  return dropped;
}

absl::Status RunChat(const ChatFlags& flags) {
  CatchStopSignals();
  absl::StatusOr<LoadedModel> loaded = LoadModel(flags.model, 1);
  if (StopRequested()) return absl::OkStatus();
  SPILLWAY_RETURN_IF_ERROR(loaded.status());
  const absl::Status chat_status = loaded->served.chat_template.status();
  if (!chat_status.ok() && !flags.system.empty()) {
    return InvalidArgument("--system cannot apply: {}", MessageOf(chat_status));
  }
  TellUser(WithoutControls(loaded->summary));
  if (!chat_status.ok())
    TellUser("Each message is continued as raw text: " + MessageOf(chat_status));

  // Output may wait on a pager for any length of time.
  constexpr std::chrono::hours kNoStallTimeout(24 * 365);
  Batcher batcher(*loaded->engine, {.stall_timeout = kNoStallTimeout});
  // Empty updates let Ctrl-C act before the first token.
  Service service(
      {.stall_timeout = kNoStallTimeout, .keep_alive_interval = std::chrono::milliseconds(100)});
  service.Start(std::move(loaded->served), batcher);
  SPILLWAY_ASSIGN_OR_RETURN(const ServedModel* model, service.FindModel());
  absl::Status outcome = TerminalChat(service, *model, flags).Run();
  service.Stop();
  batcher.Stop();
  if (batcher.engine_failure().ok()) return outcome;
  TellFailure(batcher.engine_failure());
  ExitWithoutUnloading();
}

}  // namespace spillway
