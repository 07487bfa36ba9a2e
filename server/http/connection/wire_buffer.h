#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "server/http/connection/tls.h"

namespace spillway {

// Stands between a connection's HTTP and its socket: it holds what is still to be sent, and
// encrypts and decrypts if the port has TLS.
class WireBuffer {
 public:
  using Clock = std::chrono::steady_clock;
  enum class Received : uint8_t {
    kFine,
    kOver,    // the client ended its TLS session, or broke it
    kNotTls,  // it never began one; what is queued from now on goes as it is
  };

  explicit WireBuffer(const TlsContext& tls) : context_(tls) {}

  // Appends the HTTP in `bytes` to `input`. A handshake also leaves something to send.
  Received Receive(std::string_view bytes, std::string& input);
  // Throws if the TLS session cannot carry it.
  void Queue(std::string_view text);
  // Tells a TLS client that nothing follows.
  void QueueEnd();

  // The next bytes to send, which stay in place until Sent has counted them all.
  std::string_view Unsent();
  void Sent(size_t size);

  [[nodiscard]] size_t held_bytes() const { return sending_.size() + queued_.size(); }
  // Since when some have been held without a break.
  [[nodiscard]] Clock::time_point held_since() const { return held_since_; }

 private:
  TlsContext context_;  // until the first bytes come, so that a silent client costs no session
  std::optional<TlsSession> tls_;
  std::string queued_;  // gathers while the other is sent
  std::string sending_;
  size_t sent_ = 0;
  Clock::time_point held_since_;
};

}  // namespace spillway
