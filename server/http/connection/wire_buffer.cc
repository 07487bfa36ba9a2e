#include "server/http/connection/wire_buffer.h"

#include <stdexcept>
#include <utility>

namespace spillway {

WireBuffer::Received WireBuffer::Receive(std::string_view bytes, std::string& input) {
  constexpr char kHandshakeRecord = 0x16;
  if (const TlsContext context = std::exchange(context_, nullptr)) {
    if (!bytes.starts_with(kHandshakeRecord)) return Received::kNotTls;
    tls_.emplace(context);
  }
  if (held_bytes() == 0) held_since_ = Clock::now();
  if (tls_) return tls_->Receive(bytes, input, queued_) ? Received::kOk : Received::kClosed;
  input += bytes;
  return Received::kOk;
}

void WireBuffer::Queue(std::string_view text) {
  if (held_bytes() == 0) held_since_ = Clock::now();
  if (!tls_) {
    queued_ += text;
  } else if (!tls_->Send(text, queued_)) {
    throw std::runtime_error("TLS could not encrypt a reply");
  }
}

void WireBuffer::QueueEnd() {
  if (tls_) tls_->SendClose(queued_);
}

std::string_view WireBuffer::Unsent() {
  if (sending_.empty()) sending_.swap(queued_);
  return std::string_view(sending_).substr(sent_);
}

void WireBuffer::Sent(size_t size) {
  sent_ += size;
  if (sent_ < sending_.size()) return;
  std::string().swap(sending_);  // an idle connection should not keep a large reply's memory
  sent_ = 0;
}

}  // namespace spillway
