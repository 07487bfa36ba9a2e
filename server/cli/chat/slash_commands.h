#pragma once

#include <cstdint>
#include <string_view>

namespace spillway {

enum class SlashCommand : uint8_t { kNone, kHelp, kClear, kExit, kUnknown };

// kNone for a message that is meant for the model, as one that starts with a path is.
SlashCommand ParseSlashCommand(std::string_view message);

inline constexpr std::string_view kChatHelp = R"(/clear     Forget the conversation
/exit      Leave, as Ctrl-D does
/help      Show this

Ctrl-C     Stop a reply, or discard what you have typed
Up, Down   Recall earlier messages; Ctrl-R searches them
Alt-Enter  Start a new line; so does \ before Enter
"""        Start or end a message of several lines

Pasted text is not sent until you press Enter.)";

}  // namespace spillway
