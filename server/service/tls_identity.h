#pragma once

#include <string>

namespace spillway {

// What both ports present to clients, as PEM text. The two have been checked to belong together.
struct TlsIdentity {
  std::string certificate_chain;
  std::string private_key;
};

}  // namespace spillway
