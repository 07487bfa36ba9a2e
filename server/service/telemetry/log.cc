#include "server/service/telemetry/log.h"

#include <fmt/chrono.h>
#include <spdlog/async.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <memory>
#include <nlohmann/json.hpp>
#include <thread>

namespace spillway {
namespace {

const char* NameOfLevel(LogLevel level) {
  if (level == LogLevel::kInfo) return "info";
  return level == LogLevel::kWarning ? "warning" : "error";
}

const char* TextPrefixOf(LogLevel level) {
  if (level == LogLevel::kInfo) return "";
  return level == LogLevel::kWarning ? "warning: " : "spillway: ";
}

std::string Timestamp() {
  using std::chrono::system_clock;
  const system_clock::time_point now = system_clock::now();
  return fmt::format("{:%FT%T}.{:03}Z", fmt::gmtime(system_clock::to_time_t(now)),
                     now.time_since_epoch() / std::chrono::milliseconds(1) % 1000);
}

std::string JsonLogLine(LogLevel level, std::string_view event, std::string_view message,
                        const LogFields& fields) {
  nlohmann::ordered_json line = {
      {"time", Timestamp()}, {"level", NameOfLevel(level)}, {"event", event}, {"message", message}};
  for (const auto& field : fields) {
    std::visit([&](const auto& value) { line[field.first] = value; }, field.second);
  }
  // The line is plain ASCII, since some readers also end a line at U+2028.
  return line.dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace);
}

class BackgroundLog {
 public:
  BackgroundLog() { logger_->set_pattern("%v"); }

  void Write(const std::string& line) {
    if (queue_->queue_size() < kMaxQueuedLines / 2) ReportLosses();
    logger_->info("{}", line);
  }

  void Flush() {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
    ReportLosses();
    logger_->flush();  // leaves the queue only once the line before it has been written
    while (queue_->queue_size() > 0 && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

 private:
  static constexpr size_t kMaxQueuedLines = 4096;

  void ReportLosses() {
    const auto total = static_cast<int64_t>(queue_->overrun_counter());
    int64_t reported = reported_losses_;
    if (total <= reported || !reported_losses_.compare_exchange_strong(reported, total)) return;
    logger_->info("{}", JsonLogLine(LogLevel::kWarning, "lines_dropped",
                                    "lines were dropped, because stderr was read too slowly",
                                    {{"lines", total - reported}}));
  }

  std::shared_ptr<spdlog::details::thread_pool> queue_ =
      std::make_shared<spdlog::details::thread_pool>(kMaxQueuedLines, 1);
  std::shared_ptr<spdlog::async_logger> logger_ = std::make_shared<spdlog::async_logger>(
      "json", std::make_shared<spdlog::sinks::stderr_sink_mt>(), queue_,
      spdlog::async_overflow_policy::overrun_oldest);
  std::atomic<int64_t> reported_losses_ = 0;
};

// Never destroyed, since its thread may be blocked on stderr when the process ends.
BackgroundLog* json_log = nullptr;

}  // namespace

void UseJsonLog() {
  if (json_log == nullptr) json_log = new BackgroundLog();
}

bool LogIsJson() { return json_log != nullptr; }

void Log(LogLevel level, std::string_view event, std::string_view message,
         const LogFields& fields) {
  if (LogIsJson()) {
    json_log->Write(JsonLogLine(level, event, message, fields));
  } else {
    std::fputs(fmt::format("{}{}\n", TextPrefixOf(level), message).c_str(), stderr);
  }
}

void FlushLog() {
  if (LogIsJson()) json_log->Flush();
}

}  // namespace spillway
