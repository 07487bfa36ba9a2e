#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <initializer_list>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "engine/hub/hub.h"

namespace spillway {
namespace {

// The value of the first of these variables that is set and not empty.
std::string FirstVariable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return "";
}

// Files such as .env and systemd units pass `~` on unexpanded.
std::filesystem::path PathVariable(std::initializer_list<const char*> names) {
  std::string value = FirstVariable(names);
  if (value == "~" || value.starts_with("~/")) return FirstVariable({"HOME"}) + value.substr(1);
  return value;
}

bool FlagVariable(std::initializer_list<const char*> names) {
  const std::string value = absl::AsciiStrToLower(FirstVariable(names));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

std::filesystem::path HubHome() {
  if (auto home = PathVariable({"HF_HOME"}); !home.empty()) return home;
  if (auto cache = PathVariable({"XDG_CACHE_HOME"}); !cache.empty()) return cache / "huggingface";
  if (auto home = PathVariable({"HOME"}); !home.empty()) return home / ".cache/huggingface";
  return {};
}

std::string FindToken(const std::filesystem::path& home) {
  if (FlagVariable({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return "";
  std::string token = FirstVariable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (token.empty()) {
    std::filesystem::path file = PathVariable({"HF_TOKEN_PATH"});
    if (file.empty() && !home.empty()) file = home / "token";
    std::ifstream(file) >> token;
  }
  // A line break would end the header that carries it.
  std::erase_if(token, [](char letter) { return !absl::ascii_isgraph(letter); });
  return token;
}

}  // namespace

HubSettings HubSettings::FromEnvironment() {
  HubSettings settings;
  const std::filesystem::path home = HubHome();
  settings.cache = PathVariable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"});
  if (settings.cache.empty() && !home.empty()) settings.cache = home / "hub";
  if (std::string endpoint = FirstVariable({"HF_ENDPOINT"}); !endpoint.empty()) {
    settings.endpoint = endpoint.substr(0, endpoint.find_last_not_of('/') + 1);
  }
  settings.token = FindToken(home);
  settings.ca_bundle = PathVariable({"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"});
  settings.offline = FlagVariable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});
  if (int seconds = 0;
      absl::SimpleAtoi(FirstVariable({"HF_HUB_DOWNLOAD_TIMEOUT"}), &seconds) && seconds > 0) {
    settings.stall_timeout =
        std::min<std::chrono::seconds>(std::chrono::seconds(seconds), std::chrono::hours(24));
  }
  return settings;
}

}  // namespace spillway
