#pragma once

// The flags and commands of vLLM, llama.cpp, Ollama, SGLang and TGI, which people type from habit.

#include <optional>
#include <string_view>

namespace spillway {

struct ForeignFlag {
  std::string_view names;  // separated by spaces
  // Our flags for the same purpose, separated by spaces. The first that the command has is named.
  std::string_view ours;
  std::string_view note;  // follows our flag's name, or says why there is none
};

std::optional<ForeignFlag> FindForeignFlag(std::string_view name);

// "run" gives "chat". Empty for a word that is no other program's command.
std::string_view CommandForForeign(std::string_view word);

}  // namespace spillway
