#pragma once

#include <curl/curl.h>

namespace spillway {

// What to tell the user of a command that could not reach a server.
inline const char* RemedyFor(CURLcode error, const char* usual) {
  const bool untrusted =
      error == CURLE_PEER_FAILED_VERIFICATION || error == CURLE_SSL_CACERT_BADFILE;
  return untrusted ? "give --tls-ca the certificate's issuer, and use a name that it lists" : usual;
}

}  // namespace spillway
