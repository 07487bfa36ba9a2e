#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/status.h"
#include "server/service/listening_socket.h"

struct ssl_ctx_st;
struct ssl_st;

namespace spillway {

// Reads the files of --tls-cert and --tls-key, and checks that a server can use them together.
absl::StatusOr<TlsIdentity> LoadTlsIdentity(const std::string& certificate_file,
                                            const std::string& key_file);

// What all connections of a port share.
using TlsContext = std::shared_ptr<ssl_ctx_st>;
absl::StatusOr<TlsContext> MakeTlsContext(const TlsIdentity& identity);

// The server's side of one connection's TLS, as a filter between strings. It does no I/O, so the
// connection reads, writes and times out in one way, with or without it. Each call appends what is
// to be sent to `wire`, and returns false once the session is over.
class TlsSession {
 public:
  explicit TlsSession(const TlsContext& context);

  // Appends the text of each complete record to `plain`.
  bool Receive(std::string_view bytes, std::string& plain, std::string& wire);
  bool Send(std::string_view plain, std::string& wire);
  void SendClose(std::string& wire);

 private:
  void TakeOutput(std::string& wire);

  std::unique_ptr<ssl_st, void (*)(ssl_st*)> ssl_;
};

}  // namespace spillway
