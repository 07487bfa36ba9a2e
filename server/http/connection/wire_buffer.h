#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "server/http/connection/tls.h"

namespace spillway {

// The buffer between a connection's HTTP and its socket. It holds what is still to be sent, and
// encrypts and decrypts if the port has TLS.
class WireBuffer {
 public:
  using Clock = std::chrono::steady_clock;
  enum class Received : uint8_t {
    kOk,
    kClosed,  // the client ended its TLS session, or broke it
    kNotTls,  // the client began no handshake, so further output is sent in plain text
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
  // The time when the buffer last went from empty to holding bytes.
  [[nodiscard]] Clock::time_point held_since() const { return held_since_; }

 private:
  TlsContext context_;  // until the first bytes come, so that a silent client costs no session
  std::optional<TlsSession> tls_;
  std::string queued_;  // collects output while sending_ is written
  std::string sending_;
  size_t sent_ = 0;
  Clock::time_point held_since_;
};

}  // namespace spillway
