#pragma once

// What `health` and `bench` share as HTTP clients of a running server.

#include <curl/curl.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/status.h"

namespace spillway {

using CurlRequest = std::unique_ptr<CURL, void (*)(CURL*)>;

// The request ignores proxy settings. If `ca_file` is empty, https trusts what the system does.
CurlRequest NewCurlRequest(const std::string& url, const std::string& ca_file);

// Describes a failed transfer. It advises `remedy`, unless a certificate was the cause.
absl::Status NoAnswerFrom(const std::string& url, CURLcode error, const char* remedy);

// Returns a string field of the OpenAI error object in `body`, if there is one.
std::optional<std::string> ErrorFieldOf(std::string_view body, std::string_view field);

}  // namespace spillway
