#include "server/service/listening_socket.h"

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <memory>
#include <system_error>

namespace spillway {
namespace {

// Returns -1, with errno set, on failure.
int OpenListener(const addrinfo& address) {
  const int descriptor = socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (descriptor < 0) return -1;
  const int on = 1;  // a restart need not wait for the last run's connections to expire
  setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (bind(descriptor, address.ai_addr, address.ai_addrlen) == 0 &&
      listen(descriptor, SOMAXCONN) == 0) {
    return descriptor;
  }
  const int error = errno;
  close(descriptor);
  errno = error;
  return -1;
}

ListeningSocket DescribeListener(int descriptor) {
  sockaddr_storage storage{};
  auto* bound = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  std::array<char, NI_MAXHOST> address{};
  std::array<char, NI_MAXSERV> port{};
  SPILLWAY_CHECK(getsockname(descriptor, bound, &size) == 0);
  SPILLWAY_CHECK(getnameinfo(bound, size, address.data(), address.size(), port.data(), port.size(),
                             NI_NUMERICHOST | NI_NUMERICSERV) == 0);
  const std::string_view text = address.data();
  return {
      .descriptor = descriptor,
      .is_ipv6 = storage.ss_family == AF_INET6,
      .is_loopback = text == "::1" || text.starts_with("127.") || text.starts_with("::ffff:127."),
      .address = address.data(),
      .port = std::stoi(port.data())};
}

}  // namespace

absl::StatusOr<ListeningSocket> Listen(const std::string& host, int port,
                                       std::string_view port_flag) {
  if (port < 0 || port > 65535) {
    return InvalidArgument("{} is not a port; give {} a number up to 65535", port, port_flag);
  }
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found)) {
    return InvalidArgument("cannot resolve '{}' ({}); give --host an address of this machine", host,
                           gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  const addrinfo* chosen = found;
  while (chosen != nullptr && chosen->ai_family != AF_INET) chosen = chosen->ai_next;

  const int descriptor = OpenListener(chosen != nullptr ? *chosen : *found);
  if (descriptor >= 0) return DescribeListener(descriptor);
  const int error = errno;
  if (error == EADDRINUSE) {
    return absl::FailedPreconditionError(fmt::format(
        "port {} on {} is already in use; stop what holds it, or choose another with {}", port,
        host, port_flag));
  }
  return absl::FailedPreconditionError(
      fmt::format("cannot listen on {} port {} ({}); change {}", host, port,
                  std::generic_category().message(error), error == EACCES ? port_flag : "--host"));
}

}  // namespace spillway
