#include <algorithm>
#include <iterator>
#include <string>
#include <utility>
#include <vector>

#include "server/api/json_text.h"
#include "server/http/page/page.h"
#include "server/service/telemetry/load_status.h"

namespace spillway {
namespace {

std::string WriteLoading(const LoadStatus& load) {
  return fmt::format(R"({{"state":"loading","stage":"{}","file":{},"done":{},"total":{}}})",
                     load.stage, Quote(load.file), load.done, load.total);
}

std::string WriteModelFacts(const ServedModel& model) {
  const bool chats = model.chat_template.ok();
  const bool reasons = chats && !model.chat_template->reply_syntax().reasoning.open.empty();
  return fmt::format(
      R"({{"name":{},"device":{},"created":{},"max_context":{},"chats":{},"reasons":{}}})",
      Quote(model.name), Quote(model.device), model.created, model.max_context, chats, reasons);
}

std::string WritePools(const MemoryUsage& memory) {
  return fmt::format(
      R"({{"budget":{},"weights":{},"experts":{},"kv":{},"prefix":{},"scratch":{}}})",
      memory.budget, memory.weights, memory.experts, memory.kv, memory.prefix, memory.scratch);
}

// A letter for each expert keeps the map of even the largest model small enough to poll.
std::string WriteLayerTiers(const std::vector<ExpertTier>& layer) {
  std::string letters;
  std::ranges::transform(layer, std::back_inserter(letters),
                         [](ExpertTier tier) { return "grd"[static_cast<size_t>(tier)]; });
  return '"' + letters + '"';
}

std::string WriteExpertMap(const ExpertMap& map, const ExpertStats& stats) {
  if (map.layers.empty()) return "null";
  const auto [gpu, ram, disk] = map.bytes;
  return fmt::format(
      R"({{"offloaded":{},"hits":{},"misses":{},"gpu":{},"ram":{},"disk":{},"layers":[{}]}})",
      map.offloaded, stats.hits, stats.fetched_misses + stats.host_misses, gpu, ram, disk,
      JoinJson(map.layers, WriteLayerTiers));
}

std::string WriteReady(const ServiceStatus& status) {
  const BatcherStats& stats = status.stats;
  return fmt::format(R"({{"state":"ready","model":{},"running":{},"waiting":{},)"
                     R"("tokens":{{"prompt":{},"cached":{},"generated":{}}},)"
                     R"("memory":{},"experts":{}}})",
                     WriteModelFacts(*status.model), stats.running, stats.waiting,
                     stats.prompt_tokens, stats.cached_tokens, stats.generated_tokens,
                     WritePools(stats.memory), WriteExpertMap(status.experts, stats.experts));
}

}  // namespace

absl::StatusOr<HttpResponse> AnswerStatus(const Service& service, const HttpRequest& /*request*/) {
  SPILLWAY_ASSIGN_OR_RETURN(const ServiceStatus status, service.status());
  std::string body =
      status.model == nullptr ? WriteLoading(CurrentLoadStatus()) : WriteReady(status);
  return HttpResponse{.body = std::move(body), .extra_headers = "Cache-Control: no-store\r\n"};
}

}  // namespace spillway
