#pragma once

#include <CLI/CLI.hpp>
#include <charconv>
#include <chrono>
#include <string>
#include <utility>
#include <vector>

#include "base/status.h"
#include "server/cli/flag_values.h"

namespace spillway {

inline constexpr int kMaxFlagTokens = 1 << 24;

// Lists the flags that are added from here on under this heading of the help.
inline void StartGroup(CLI::App& command, const std::string& heading) {
  command.option_defaults()->group(heading);
}

// Adds a flag whose text `parse` checks and `store` keeps. Every flag with a value to check comes
// through here, so that all refusals read alike. Other names may follow the first, after commas.
template <typename Parse, typename Store>
CLI::Option* AddParsed(CLI::App& command, const std::string& name, const std::string& type,
                       const std::string& help, Parse parse, Store store) {
  const auto read = [name, parse = std::move(parse), store](const CLI::results_t& texts) {
    const std::string first_name = name.substr(0, name.find(','));
    for (const std::string& text : texts) {
      const auto value = parse(text);
      if (!value.ok()) throw CLI::ValidationError(first_name, MessageOf(value.status()));
      store(*value);
    }
    return true;
  };
  return command.add_option(name, CLI::callback_t(read), help)->type_name(type);
}

template <typename T>
auto Into(T& target) {
  return [&target](const auto& value) { target = value; };
}

template <typename T>
auto Between(T least, T most) {
  return [=](std::string_view text) -> absl::StatusOr<T> {
    T value{};
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    if (error == std::errc() && end == text.end() && value >= least && value <= most) return value;
    return InvalidArgument("'{}' is not valid; give a {}number from {} to {}", text,
                           std::is_integral_v<T> ? "whole " : "", least, most);
  };
}

// Like Between, for a number of tokens, which may be written as 32k.
inline auto TokensFrom(int least) {
  return [=](std::string_view text) { return ParseTokenCount(text, least, kMaxFlagTokens); };
}

inline void AddTokenCount(CLI::App& command, const std::string& name, int& target,
                          const std::string& help) {
  AddParsed(command, name, "N", fmt::format("{} (default: {})", help, target), TokensFrom(1),
            Into(target));
}

inline void AddCount(CLI::App& command, const std::string& name, int& target, int least, int most,
                     const std::string& help) {
  AddParsed(command, name, "N", fmt::format("{} (default: {})", help, target), Between(least, most),
            Into(target));
}

inline void AddSeconds(CLI::App& command, const std::string& name,
                       std::chrono::milliseconds& target, double least, const std::string& help) {
  AddParsed(command, name, "SECONDS",
            fmt::format("{} (default: {:g})", help, std::chrono::duration<double>(target).count()),
            Between(least, 86400.0), [&target](double seconds) {
              target = std::chrono::milliseconds(std::lround(seconds * 1000));
            });
}

inline void AddText(CLI::App& command, const std::string& name, const std::string& type,
                    std::string& target, const std::string& help) {
  command.add_option(name, target, help)->type_name(type);
}

inline void AddChoice(CLI::App& command, const std::string& name, std::string& target,
                      const std::vector<std::string>& choices, const std::string& help) {
  const std::string list = CLI::detail::join(choices, ", ");
  const auto check = [=](const std::string& text) -> absl::StatusOr<std::string> {
    if (std::find(choices.begin(), choices.end(), text) != choices.end()) return text;
    return InvalidArgument("'{}' is unknown; use one of {}", text, list);
  };
  AddParsed(command, name, "NAME", fmt::format("{}: {}", help, list), check, Into(target));
}

}  // namespace spillway
