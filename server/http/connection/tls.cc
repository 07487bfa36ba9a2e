#include "server/http/connection/tls.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <new>
#include <system_error>

namespace spillway {
namespace {

constexpr size_t kTlsRecordBytes = 16 << 10;
constexpr size_t kMaxPemBytes = 1 << 20;

template <typename T>
using OpenSslOwner = std::unique_ptr<T, void (*)(T*)>;

OpenSslOwner<BIO> PemReader(const std::string& text) {
  return {BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_vfree};
}

// Without this, OpenSSL would ask on the terminal.
int NoPassphrase(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*context*/) { return -1; }

std::string TakeOpenSslReason() {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "no reason given";
}

absl::StatusOr<std::string> ReadPemFile(const std::string& path, const char* flag) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rb"),
                                                             std::fclose);
  std::string text(kMaxPemBytes, '\0');
  if (file) text.resize(std::fread(text.data(), 1, text.size(), file.get()));
  if (file && std::ferror(file.get()) == 0) return text;
  // The path is left out, since people paste the key itself in its place.
  return InvalidArgument("cannot read the file of {} ({}); give the path of a PEM file", flag,
                         std::generic_category().message(errno));
}

absl::Status UseCertificates(SSL_CTX* context, const std::string& chain) {
  const OpenSslOwner<BIO> pem = PemReader(chain);
  for (bool leaf = true;; leaf = false) {
    const OpenSslOwner<X509> certificate(
        PEM_read_bio_X509(pem.get(), nullptr, NoPassphrase, nullptr), X509_free);
    if (!certificate) {
      const bool at_end = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
      ERR_clear_error();
      if (at_end && !leaf) return absl::OkStatus();
      return InvalidArgument("--tls-cert holds {} certificate; give a PEM file, the server's first",
                             at_end ? "no" : "a damaged");
    }
    if ((leaf ? SSL_CTX_use_certificate(context, certificate.get())
              : SSL_CTX_add1_chain_cert(context, certificate.get())) != 1) {
      return InvalidArgument("--tls-cert cannot be used ({}); issue a new certificate",
                             TakeOpenSslReason());
    }
  }
}

absl::Status UseKey(SSL_CTX* context, const std::string& text) {
  const OpenSslOwner<EVP_PKEY> key(
      PEM_read_bio_PrivateKey(PemReader(text).get(), nullptr, NoPassphrase, nullptr),
      EVP_PKEY_free);
  const bool matches = key &&
                       X509_check_private_key(SSL_CTX_get0_certificate(context), key.get()) == 1 &&
                       SSL_CTX_use_PrivateKey(context, key.get()) == 1;
  ERR_clear_error();
  if (matches) return absl::OkStatus();
  if (key) return InvalidArgument("--tls-key is not the key of --tls-cert; give a matching pair");
  return InvalidArgument("--tls-key holds no usable key; give a PEM file without a passphrase");
}

}  // namespace

absl::StatusOr<TlsIdentity> LoadTlsIdentity(const std::string& certificate_file,
                                            const std::string& key_file) {
  if (certificate_file.empty() || key_file.empty()) {
    return InvalidArgument("TLS needs both --tls-cert and --tls-key; add {}",
                           key_file.empty() ? "--tls-key" : "--tls-cert");
  }
  TlsIdentity identity;
  SPILLWAY_ASSIGN_OR_RETURN(identity.certificate_chain,
                            ReadPemFile(certificate_file, "--tls-cert"));
  SPILLWAY_ASSIGN_OR_RETURN(identity.private_key, ReadPemFile(key_file, "--tls-key"));
  SPILLWAY_RETURN_IF_ERROR(MakeTlsContext(identity).status());
  return identity;
}

absl::StatusOr<TlsContext> MakeTlsContext(const TlsIdentity& identity) {
  TlsContext context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  if (!context) return absl::InternalError("TLS cannot start: " + TakeOpenSslReason());
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  SSL_CTX_set_options(context.get(), SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_mode(context.get(), SSL_MODE_RELEASE_BUFFERS);
  // Clients resume with tickets, for which the server keeps nothing.
  SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);
  SPILLWAY_RETURN_IF_ERROR(UseCertificates(context.get(), identity.certificate_chain));
  SPILLWAY_RETURN_IF_ERROR(UseKey(context.get(), identity.private_key));
  return context;
}

TlsSession::TlsSession(const TlsContext& context) : ssl_(SSL_new(context.get()), SSL_free) {
  if (!ssl_) throw std::bad_alloc();
  SSL_set_bio(ssl_.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  if (SSL_get_rbio(ssl_.get()) == nullptr || SSL_get_wbio(ssl_.get()) == nullptr) {
    throw std::bad_alloc();
  }
  SSL_set_accept_state(ssl_.get());
}

bool TlsSession::Receive(std::string_view bytes, std::string& plain, std::string& wire) {
  ERR_clear_error();  // the thread's queue may hold another connection's error
  size_t size = 0;
  if (BIO_write_ex(SSL_get_rbio(ssl_.get()), bytes.data(), bytes.size(), &size) != 1) return false;
  std::array<char, kTlsRecordBytes> record{};
  while (SSL_read_ex(ssl_.get(), record.data(), record.size(), &size) == 1) {
    plain.append(record.data(), size);
  }
  const bool open = SSL_get_error(ssl_.get(), 0) == SSL_ERROR_WANT_READ;
  TakeOutput(wire);
  return open;
}

bool TlsSession::Send(std::string_view plain, std::string& wire) {
  // This writes one record at a time, since OpenSSL's buffer never shrinks.
  for (size_t size = 0; !plain.empty(); plain.remove_prefix(size)) {
    if (SSL_write_ex(ssl_.get(), plain.data(), std::min(plain.size(), kTlsRecordBytes), &size) !=
        1) {
      return false;
    }
    TakeOutput(wire);
  }
  return true;
}

void TlsSession::SendClose(std::string& wire) {
  SSL_shutdown(ssl_.get());
  TakeOutput(wire);
}

void TlsSession::TakeOutput(std::string& wire) {
  BIO* output = SSL_get_wbio(ssl_.get());
  const size_t size = BIO_ctrl_pending(output);
  if (size == 0) return;
  wire.resize(wire.size() + size);
  BIO_read(output, &wire[wire.size() - size], static_cast<int>(size));
}

}  // namespace spillway
