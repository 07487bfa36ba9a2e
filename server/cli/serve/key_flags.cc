#include "server/cli/serve/key_flags.h"

#include <utility>

#include "server/cli/console.h"

namespace spillway {
namespace {

absl::StatusOr<std::vector<ApiKey>> ReadNamedKeys(const ServeFlags& flags) {
  SPILLWAY_ASSIGN_OR_RETURN(std::vector<ApiKey> keys, ReadApiKeyFile(flags.api_key_file));
  // It goes first, so that a name which the file gives to the same key wins.
  if (!flags.api_key.empty()) keys.insert(keys.begin(), {"default", flags.api_key});
  return keys;
}

}  // namespace

absl::StatusOr<std::optional<std::vector<ApiKey>>> KeysAtStart(const ServeFlags& flags) {
  if (flags.api_key_file.empty()) {
    if (flags.api_key.empty()) return std::nullopt;
    return std::vector<ApiKey>{{.key = flags.api_key}};
  }
  SPILLWAY_ASSIGN_OR_RETURN(std::vector<ApiKey> keys, ReadNamedKeys(flags));
  if (keys.empty()) {
    return InvalidArgument("{} holds no key; write a name:key on each line", flags.api_key_file);
  }
  return keys;
}

void ReloadKeys(const ServeFlags& flags, Service& service) {
  absl::StatusOr<std::vector<ApiKey>> keys = ReadNamedKeys(flags);
  if (!keys.ok()) {
    Log(LogLevel::kError, "keys", "the earlier API keys stay, since " + MessageOf(keys.status()));
    return;
  }
  const int64_t count = std::ssize(*keys);
  service.ReplaceApiKeys(*std::move(keys));
  Log(count > 0 ? LogLevel::kInfo : LogLevel::kWarning, "keys",
      fmt::format("read the API keys again, and now accept {} of them", count), {{"keys", count}});
}

}  // namespace spillway
