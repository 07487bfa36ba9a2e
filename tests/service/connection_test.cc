// The HTTP server's limits, at sizes that no flag sets. tests/e2e covers the rest.

#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <array>

#include "server/http/http_server.h"
#include "server/http/pace.h"
#include "server/service/byte_budget.h"
#include "tests/service/rig.h"

namespace spillway {
namespace {

using ::testing::AllOf;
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
  const LoopbackClient half_head(server->port(), "GET /hea");
  const LoopbackClient half_body(server->port(),
                                 "POST /tokenize HTTP/1.1\r\nContent-Length: 9\r\n\r\n{");
  EXPECT_EQ(silent.Read(), "");
  EXPECT_THAT(half_head.Read(), StartsWith("HTTP/1.1 408"));
  EXPECT_THAT(half_body.Read(), StartsWith("HTTP/1.1 408"));
}

TEST(Pace, AllowsASteadyTransferButNeitherAPauseNorATrickle) {
  using std::chrono::seconds;
  const Pace::Clock::time_point start;
  Pace steady(seconds(10), start);
  Pace trickle(seconds(10), start);
  for (int second = 1; second <= 100; ++second) {
    steady.Advance(2 * Pace::kLeastBytesPerSecond, start + seconds(second));
    trickle.Advance(1, start + seconds(second));
    EXPECT_FALSE(steady.Overdue(start + seconds(second + 1)));
    EXPECT_EQ(trickle.Overdue(start + seconds(second)), second > 10);
  }
  EXPECT_TRUE(steady.Overdue(start + seconds(111)));
}

TEST(HttpConnection, BodiesShareABudgetForWhatHasArrived) {
  Rig rig(Bytes("a"));
  const auto server =
      HttpServer::Start(rig.service, {.port = 0, .max_body_bytes = 2 << 20}).value();
  const std::string large = PostCompletion(R"({"prompt":"x"})" + std::string(1 << 20, ' '));
  const auto status_of = [&](std::string_view request) {
    return LoopbackClient(server->port(), request).Read().substr(9, 3);
  };
  const LoopbackClient promise(server->port(), large.substr(0, 100));
  EXPECT_EQ(status_of(large), "200");
  std::optional<LoopbackClient> holder;
  // Of two bodies that arrive together, either may be the one that is refused.
  WaitFor([&] {
    holder.emplace(server->port(), large.substr(0, large.size() - 1));
    const std::string reply = LoopbackClient(server->port(), large).Read();
    return reply.starts_with("HTTP/1.1 429") && reply.find("Retry-After: ") != std::string::npos &&
           reply.find("limit of 2 MiB") != std::string::npos;
  });
  EXPECT_EQ(status_of(PostCompletion(R"({"prompt":"x"})")), "200");
  EXPECT_EQ(status_of(kHealthRequest), "200");
  holder.reset();
  WaitFor([&] { return status_of(large) == "200"; });
}

TEST(HttpConnection, AWaitingRequestCountsOnlyForWhatItsReplyRepeats) {
  Rig rig(Bytes("a"));
  const auto server =
      HttpServer::Start(rig.service, {.port = 0, .max_body_bytes = 1 << 20}).value();
  rig.engine.frozen = true;
  std::deque<LoopbackClient> waiting;
  const auto status_with = [&](std::string_view field) {
    const std::string body = fmt::format(R"({{"input":"x","stream":true,"{}":"{}"}})", field,
                                         std::string(600 << 10, 'x'));
    return waiting.emplace_back(server->port(), Post("/v1/responses", body))
        .Read("\r\n")
        .substr(9, 3);
  };
  EXPECT_EQ(status_with("unknown"), "200");
  EXPECT_EQ(status_with("user"), "200");
  EXPECT_EQ(status_with("user"), "429");
  waiting.clear();
  rig.engine.frozen = false;
}

TEST(ByteBudget, KeepsItsLastEighthForSmallClaims) {
  const ByteBudget budget(2048);
  ByteBudget::Claim large(budget);
  EXPECT_FALSE(large.GrowTo(1793));
  EXPECT_TRUE(large.GrowTo(1792));
  std::deque<ByteBudget::Claim> small;
  for (int i = 0; i < 32; ++i) EXPECT_TRUE(small.emplace_back(budget).GrowTo(8));
  EXPECT_FALSE(ByteBudget::Claim(budget).GrowTo(1));
  small.pop_back();
  EXPECT_TRUE(ByteBudget::Claim(budget).GrowTo(8));
}

TEST(HttpConnection, AReplyThatIsNotReadGivesUpItsMemory) {
  Rig rig(Bytes("a"));
  const auto server = HttpServer::Start(rig.service, {.port = 0,
                                                      .idle_timeout = std::chrono::hours(1),
                                                      .max_reply_bytes = 1 << 20})
                          .value();
  // The reply repeats the metadata.
  const std::string request =
      Post("/v1/responses",
           fmt::format(R"({{"input":"x","max_output_tokens":1,"metadata":{{"a":"{}"}}}})",
                       std::string(2 << 20, 'x')));
  const LoopbackClient slow(server->port(), request);
  EXPECT_THAT(slow.Read("\r\n\r\n"), StartsWith("HTTP/1.1 200"));
  WaitFor([&] { return rig.service.drain_holds() == 0; });
  EXPECT_THAT(slow.Read(), Not(HasSubstr("truncation")));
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
