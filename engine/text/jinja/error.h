#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace spillway::jinja {

// Nearly every operation of a template can fail, so failures are thrown as exceptions. Template
// catches them all and returns a status.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Thrown by the template's own raise_exception, whose message is meant for the client.
struct RaisedError : Error {
  using Error::Error;
};

template <typename... Args>
[[noreturn]] void Fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace spillway::jinja
