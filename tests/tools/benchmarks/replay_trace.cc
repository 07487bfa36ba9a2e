#include "tests/tools/benchmarks/replay_trace.h"

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>

#include "kernels/api/expert_ops.h"

namespace spillway {
namespace {

constexpr int kMaxTraceLayers = 1024;

bool AddJsonLine(const std::string& line, RecordedRouting& trace) try {
  trace.tokens.push_back(nlohmann::json::parse(line).at("layers").get<RecordedRouting::Token>());
  return true;
} catch (const nlohmann::json::exception&) {
  return false;
}

bool AddCsvLine(const std::string& line, std::pair<int, int>& last_step, RecordedRouting& trace) {
  int turn = 0;
  int phase = 0;
  int step = 0;
  int layer = 0;
  int expert = 0;
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): nine digits cannot overflow
  if (std::sscanf(line.c_str(), "%9d,%9d,%9d,%9d,%*d,%9d", &turn, &phase, &step, &layer, &expert) !=
      5) {
    return line.starts_with("turn,phase,step,layer,slot,expert");
  }
  if (layer < 0 || layer >= kMaxTraceLayers) return false;
  if (phase != 1) return true;
  if (trace.tokens.empty() || last_step != std::pair(turn, step)) trace.tokens.emplace_back();
  last_step = {turn, step};
  RecordedRouting::Token& token = trace.tokens.back();
  if (layer >= std::ssize(token)) token.resize(layer + 1);
  token[layer].push_back(expert);
  return true;
}

// Sorts the choices. False unless all tokens have the same layers, with distinct ids in range.
bool MeasureTrace(RecordedRouting& trace) {
  for (RecordedRouting::Token& token : trace.tokens) {
    std::erase(token, std::vector<int>());  // dense layers
    if (token.empty() || token.size() != trace.tokens.front().size()) return false;
    trace.layers = static_cast<int>(token.size());
    for (std::vector<int>& chosen : token) {
      std::ranges::sort(chosen);
      if (chosen.front() < 0 || chosen.back() >= kMaxLayerRecords) return false;
      if (std::ranges::adjacent_find(chosen) != chosen.end()) return false;
      trace.experts = std::max(trace.experts, chosen.back() + 1);
    }
  }
  return trace.experts > 0;
}

}  // namespace

absl::StatusOr<RecordedRouting> ReadRecordedRouting(const std::filesystem::path& path) {
  std::ifstream file(path);
  if (!file) return InvalidArgument("cannot read {}; name a trace file", path.string());
  RecordedRouting trace;
  std::pair<int, int> last_step;
  std::string line;
  for (int number = 1; std::getline(file, line); ++number) {
    if (line.empty() || line[0] == '#') continue;
    if (line[0] == '{' ? AddJsonLine(line, trace) : AddCsvLine(line, last_step, trace)) continue;
    return InvalidArgument("line {} of {} is not routing; record a trace with --trace-routing",
                           number, path.string());
  }
  if (!MeasureTrace(trace)) {
    return InvalidArgument("{} is empty or inconsistent; record a trace with --trace-routing",
                           path.string());
  }
  return trace;
}

}  // namespace spillway
