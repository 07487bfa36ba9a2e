// The HTTP server's limits, at sizes that no flag sets. tests/e2e covers the rest.

#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <array>

#include "server/http/connection/transfer_deadline.h"
#include "server/http/cors.h"
#include "server/http/http_server.h"
#include "tests/unit/server/service/rig.h"

namespace spillway {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;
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

std::string Post(std::string_view path, std::string_view body) {
  return fmt::format("POST {} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{}", path, body.size(), body);
}

std::string PostCompletion(std::string_view body) { return Post("/v1/completions", body); }

TEST(HttpConnection, AClientThatGoesQuietIsDropped) {
  Rig rig(Bytes("a"));
  const auto server =
      HttpServer::Start(rig.service, {.port = 0, .idle_timeout = std::chrono::milliseconds(400)})
          .value();
  const LoopbackClient silent(server->port(), "");
  EXPECT_EQ(silent.Read(), "");
  for (const char* half : {"GET /hea", "POST /tokenize HTTP/1.1\r\nContent-Length: 9\r\n\r\n{"}) {
    // On a busy machine, the connection may be closed as silent before the bytes have left.
    std::string reply;
    WaitFor([&] { return !(reply = LoopbackClient(server->port(), half).Read()).empty(); });
    EXPECT_THAT(reply, StartsWith("HTTP/1.1 408"));
  }
}

TEST(TransferDeadline, AllowsASteadyTransferButNeitherAPauseNorATrickle) {
  using std::chrono::seconds;
  const TransferDeadline::Clock::time_point start;
  TransferDeadline steady(seconds(10), start);
  TransferDeadline trickle(seconds(10), start);
  for (int second = 1; second <= 100; ++second) {
    steady.Advance(2 * TransferDeadline::kMinBytesPerSecond, start + seconds(second));
    trickle.Advance(1, start + seconds(second));
    EXPECT_FALSE(steady.Overdue(start + seconds(second + 1)));
    EXPECT_EQ(trickle.Overdue(start + seconds(second)), second > 10);
  }
  EXPECT_TRUE(steady.Overdue(start + seconds(111)));
}

constexpr std::string_view kHeldBytes = "spillway_queue_bytes";

TEST(HttpConnection, OnlyWhatHasArrivedOfABodyCountsAndSlowOnesAreEvicted) {
  Rig rig(Bytes("a"), {.service = {.max_request_bytes = 4 << 20}});
  const auto server = HttpServer::Start(rig.service, {.port = 0}).value();
  const std::string large = PostCompletion(R"({"prompt":"x"})" + std::string(600 << 10, ' '));
  const LoopbackClient promise(server->port(), large.substr(0, 100));
  std::deque<LoopbackClient> slow;
  for (int i = 1; i <= 6; ++i) {
    slow.emplace_back(server->port(), large.substr(0, large.size() - 1));
    WaitFor([&] { return rig.Metric(kHeldBytes) > i * (600 << 10); });
  }
  // It is no smaller than they are, so it has to wait until they count as slow.
  WaitFor([&] { return LoopbackClient(server->port(), large).Read().starts_with("HTTP/1.1 200"); });
  EXPECT_THAT(slow.front().Read(), AllOf(StartsWith("HTTP/1.1 429"), HasSubstr("Retry-After: "),
                                         HasSubstr("the slowest or the largest")));
  slow.clear();
  WaitFor([&] { return rig.Metric(kHeldBytes) == 0; });
}

TEST(HttpConnection, AWaitingRequestCountsOnlyForWhatItsReplyRepeats) {
  Rig rig(Bytes("a"));
  const auto server = HttpServer::Start(rig.service, {.port = 0}).value();
  rig.engine.frozen = true;
  const auto with = [](std::string_view field) {
    return Post("/v1/responses", fmt::format(R"({{"input":"x","stream":true,"{}":"{}"}})", field,
                                             std::string(1 << 20, 'x')));
  };
  const LoopbackClient unrepeated(server->port(), with("unknown"));
  EXPECT_THAT(unrepeated.Read("response.in_progress"), StartsWith("HTTP/1.1 200"));
  WaitFor([&] { return rig.Metric(kHeldBytes) < (1 << 20); });
  const LoopbackClient repeated(server->port(), with("user"));
  EXPECT_THAT(repeated.Read("\r\n"), StartsWith("HTTP/1.1 200"));
  EXPECT_GT(rig.Metric(kHeldBytes), 1 << 20);
  rig.engine.frozen = false;
}

TEST(HttpConnection, AReplyThatIsNotReadGivesUpItsMemory) {
  Rig rig(Bytes("a"), {.service = {.max_request_bytes = 24 << 20}});
  const auto server =
      HttpServer::Start(rig.service, {.port = 0, .idle_timeout = std::chrono::hours(1)}).value();
  // The reply repeats the metadata.
  const std::string request =
      Post("/v1/responses",
           fmt::format(R"({{"input":"x","max_output_tokens":1,"metadata":{{"a":"{}"}}}})",
                       std::string(2 << 20, 'x')));
  const LoopbackClient slow(server->port(), request);
  EXPECT_THAT(slow.Read("\r\n\r\n"), StartsWith("HTTP/1.1 200"));
  WaitFor([&] { return rig.service.AdmitUnchecked()->Hold(Ticket::Use::kBody, 23 << 20).ok(); });
  WaitFor([&] { return rig.service.drain_holds() == 0; });
  EXPECT_THAT(slow.Read(), Not(HasSubstr("truncation")));
}

TEST(Origin, IsOwnOnlyUnderANameThatNoStrangerCanHold) {
  const OwnAddress own = {.name = "Box.example", .ip = "192.0.2.7", .port = 8000};
  for (const char* origin : {"http://localhost:8000", "http://127.0.0.1:8000", "http://[::1]:8000",
                             "https://192.0.2.7:8000", "http://box.example:8000"}) {
    EXPECT_TRUE(IsOwnOrigin(origin, "anything", own)) << origin;
  }
  EXPECT_TRUE(IsOwnOrigin("http://localhost:9000", "localhost:9000", own));
  EXPECT_FALSE(IsOwnOrigin("http://localhost:3000", "localhost:8000", own));
  EXPECT_FALSE(IsOwnOrigin("http://localhost", "localhost:8000", own));
  for (const std::string host : {"other.example:8000", "localhost.other.example:8000",
                                 "127.0.0.1.other.example", "192.0.2.8:8000"}) {
    EXPECT_FALSE(IsOwnOrigin("http://" + host, host, own)) << host;
  }
  EXPECT_FALSE(IsOwnOrigin("null", "null", own));
}

TEST(HttpConnection, AResponseIsKeptAliveAndTellsOfALateFailure) {
  Rig rig(Bytes("a"), {.service = {.keep_alive_interval = std::chrono::milliseconds(1)}});
  const auto server = HttpServer::Start(rig.service, {.port = 0}).value();
  rig.engine.frozen = true;
  const LoopbackClient stream(server->port(),
                              Post("/v1/responses", R"({"input":"x","stream":true})"));
  EXPECT_THAT(stream.Read(": keep-alive\n\n"), HasSubstr("event: response.created\n"));
  rig.engine.lost = true;
  rig.engine.frozen = false;
  EXPECT_THAT(stream.Read(),
              AllOf(HasSubstr("event: error\n"), HasSubstr("event: response.failed\n"),
                    Not(HasSubstr("response.completed"))));
}

TEST(HttpConnection, AMessageThatHasNoTokenYetIsStartedOnceAndThenPinged) {
  Rig rig(Bytes("a"), {.service = {.keep_alive_interval = std::chrono::milliseconds(1)}});
  const auto server = HttpServer::Start(rig.service, {.port = 0}).value();
  rig.engine.frozen = true;
  const LoopbackClient stream(
      server->port(),
      Post("/v1/messages",
           R"({"messages":[{"role":"user","content":"x"}],"max_tokens":2,"stream":true})"));
  const std::string ping = "event: ping\ndata: {\"type\":\"ping\"}\n\n";
  EXPECT_THAT(stream.Read(ping + ping),
              AllOf(HasSubstr("\r\n\r\nevent: message_start\n"), HasSubstr(ping + ping),
                    ContainsRegex(R"("input_tokens":[1-9])")));
  rig.engine.frozen = false;
  EXPECT_THAT(stream.Read(),
              AllOf(Not(HasSubstr("message_start")), HasSubstr("event: message_stop\n")));
}

TEST(HttpConnection, AClientThatWaitsForTheEngineIsKeptAlive) {
  Rig rig(Bytes("a"), {.service = {.keep_alive_interval = std::chrono::milliseconds(900)}});
  const auto server =
      HttpServer::Start(rig.service, {.port = 0, .idle_timeout = std::chrono::milliseconds(500)})
          .value();
  rig.engine.frozen = true;
  // On a busy machine, a connection may be closed as silent before its request has left.
  std::optional<LoopbackClient> whole;
  std::optional<LoopbackClient> stream;
  WaitFor([&] {
    whole.emplace(server->port(), PostCompletion(R"({"prompt":"x","max_tokens":2})"));
    stream.emplace(server->port(), PostCompletion(R"({"prompt":"x","stream":true})"));
    return stream->Read(": keep-alive\n\n").find(": keep-alive") != std::string::npos &&
           rig.service.drain_holds() == 2;
  });
  rig.engine.frozen = false;
  EXPECT_THAT(whole->Read(), HasSubstr(R"("text":"aa")"));
  EXPECT_THAT(stream->Read(), HasSubstr("data: [DONE]\n\n"));
}

TEST(HttpConnection, ALargeBodyIsTakenOnlyWithTheKey) {
  Rig rig(Bytes("a"), {.service = {.api_keys = std::vector<ApiKey>{{.key = "key"}}}});
  const auto server =
      HttpServer::Start(rig.service, {.port = 0, .idle_timeout = std::chrono::hours(1)}).value();
  std::string request = PostCompletion(R"({"prompt":"x"})" + std::string(1 << 20, ' '));
  const LoopbackClient stranger(server->port(), request.substr(0, request.size() / 2));
  EXPECT_THAT(stranger.Read(), StartsWith("HTTP/1.1 401"));
  request.insert(request.find("Content-Length"), "Authorization: Bearer key\r\n");
  EXPECT_THAT(LoopbackClient(server->port(), request).Read(), StartsWith("HTTP/1.1 200"));
}

TEST(HttpConnection, ConnectionsBeyondTheLimitAreRefusedUntilOneCloses) {
  Rig rig(Bytes("a"));
  const auto server = HttpServer::Start(rig.service, {.port = 0, .max_connections = 1}).value();
  const std::string request = PostCompletion(R"({"prompt":"x"})");
  {
    const LoopbackClient holder(server->port(), "");
    EXPECT_THAT(LoopbackClient(server->port(), request).Read(), StartsWith("HTTP/1.1 503"));
    EXPECT_THAT(LoopbackClient(server->port(), kHealthRequest).Read(), StartsWith("HTTP/1.1 200"));
  }
  WaitFor(
      [&] { return LoopbackClient(server->port(), request).Read().starts_with("HTTP/1.1 200"); });
}

}  // namespace
}  // namespace spillway
