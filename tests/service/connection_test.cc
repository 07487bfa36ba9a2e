// The HTTP server's limits that no flag sets. tests/e2e covers the rest.

#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <array>

#include "server/http/http_server.h"
#include "tests/service/rig.h"

namespace spillway {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;

constexpr std::string_view kHealthRequest = "GET /health HTTP/1.0\r\n\r\n";

class LoopbackClient {
 public:
  LoopbackClient(int port, std::string_view request) : socket_(socket(AF_INET, SOCK_STREAM, 0)) {
    const sockaddr_in address{.sin_family = AF_INET,
                              .sin_port = htons(static_cast<uint16_t>(port)),
                              .sin_addr = {htonl(INADDR_LOOPBACK)}};
    EXPECT_EQ(connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
    EXPECT_EQ(send(socket_, request.data(), request.size(), MSG_NOSIGNAL), std::ssize(request));
  }
  ~LoopbackClient() { close(socket_); }

  // Until `marker` has come or the server closes.
  [[nodiscard]] std::string Read(std::string_view marker = "never") const {
    std::string text;
    std::array<char, 4096> buffer{};
    while (text.find(marker) == std::string::npos) {
      const ssize_t size = read(socket_, buffer.data(), buffer.size());
      if (size <= 0) break;
      text.append(buffer.data(), size);
    }
    return text;
  }

 private:
  int socket_;
};

std::string PostCompletion(std::string_view body) {
  return fmt::format("POST /v1/completions HTTP/1.0\r\nContent-Length: {}\r\n\r\n{}", body.size(),
                     body);
}

TEST(HttpConnection, AClientThatGoesQuietIsDropped) {
  Rig rig(Bytes("a"));
  const auto server =
      HttpServer::Start(rig.service, {.port = 0, .idle_timeout = std::chrono::milliseconds(1)})
          .value();
  const LoopbackClient silent(server->port(), "");
  const LoopbackClient half_head(server->port(), "GET /hea");
  const LoopbackClient half_body(server->port(),
                                 "POST /tokenize HTTP/1.1\r\nContent-Length: 9\r\n\r\n{");
  EXPECT_EQ(silent.Read() + half_head.Read() + half_body.Read(), "");
}

TEST(HttpConnection, AClientThatWaitsForTheEngineIsKeptAlive) {
  Rig rig(Bytes("a"), {.service = {.keep_alive_interval = std::chrono::milliseconds(900)}});
  const auto server =
      HttpServer::Start(rig.service, {.port = 0, .idle_timeout = std::chrono::milliseconds(500)})
          .value();
  rig.engine.frozen = true;
  const LoopbackClient whole(server->port(), PostCompletion(R"({"prompt":"x","max_tokens":2})"));
  const LoopbackClient stream(server->port(), PostCompletion(R"({"prompt":"x","stream":true})"));
  EXPECT_THAT(stream.Read(": keep-alive\n\n"), HasSubstr(": keep-alive\n\n"));
  rig.engine.frozen = false;
  EXPECT_THAT(whole.Read(), HasSubstr(R"("text":"aa")"));
  EXPECT_THAT(stream.Read(), HasSubstr("data: [DONE]\n\n"));
}

TEST(HttpConnection, ALargeBodyIsTakenOnlyWithTheKey) {
  Rig rig(Bytes("a"), {.service = {.api_key = "key"}});
  const auto server =
      HttpServer::Start(rig.service, {.port = 0, .idle_timeout = std::chrono::seconds(10)}).value();
  std::string request = PostCompletion(R"({"prompt":"x"})" + std::string(1 << 20, ' '));
  const LoopbackClient stranger(server->port(), request.substr(0, request.size() / 2));
  EXPECT_THAT(stranger.Read(), StartsWith("HTTP/1.1 401"));
  request.insert(request.find("Content-Length"), "Authorization: Bearer key\r\n");
  EXPECT_THAT(LoopbackClient(server->port(), request).Read(), StartsWith("HTTP/1.1 200"));
}

TEST(HttpConnection, ConnectionsBeyondTheLimitAreRefusedUntilOneCloses) {
  Rig rig(Bytes("a"));
  const auto server = HttpServer::Start(rig.service, {.port = 0, .max_connections = 1}).value();
  {
    const LoopbackClient holder(server->port(), "");
    EXPECT_THAT(LoopbackClient(server->port(), kHealthRequest).Read(), StartsWith("HTTP/1.1 503"));
  }
  WaitFor([&] {
    return LoopbackClient(server->port(), kHealthRequest).Read().starts_with("HTTP/1.1 200");
  });
}

}  // namespace
}  // namespace spillway
