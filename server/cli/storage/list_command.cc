#include <fmt/chrono.h>

#include <algorithm>
#include <chrono>
#include <iterator>
#include <nlohmann/json.hpp>
#include <span>

#include "base/sizes.h"
#include "engine/experts/disk/expert_folder.h"
#include "engine/hub/cache/cache_io.h"
#include "engine/hub/cache/cached_repo.h"
#include "engine/hub/hub.h"
#include "server/cli/console.h"
#include "server/cli/loading/model_flags.h"
#include "server/cli/storage/storage_commands.h"
#include "server/cli/terminal.h"

namespace spillway {
namespace {

std::vector<CachedModel> ListExperts(const std::filesystem::path& folder) {
  std::vector<CachedModel> rows;
  for (const StoredExperts& file : ListExpertFiles(folder)) {
    std::error_code error;
    const CachedModel row{
        .id = file.path.filename(),
        .path = file.path,
        .bytes = std::filesystem::file_size(file.path, error),
        .modified = std::filesystem::last_write_time(file.path, error),
        .state = file.model.empty() ? CachedModel::State::kPartial : CachedModel::State::kWhole,
        .in_use = IsHeld(file.path)};
    if (!error) rows.push_back(row);
  }
  return rows;
}

const char* NameOfState(CachedModel::State state) {
  if (state == CachedModel::State::kWhole) return "whole";
  return state == CachedModel::State::kPartial ? "partial" : "no usable weights";
}

std::string DateOf(const CachedModel& row) {
  using std::chrono::system_clock;
  if (row.modified == std::filesystem::file_time_type::min()) return "";
  const auto time = std::chrono::time_point_cast<system_clock::duration>(
      std::chrono::file_clock::to_sys(row.modified));
  return fmt::format("{:%F}", fmt::gmtime(system_clock::to_time_t(time)));
}

std::string StorageTable(std::string_view heading, std::span<const CachedModel> rows) {
  size_t width = heading.size();
  for (const CachedModel& row : rows) width = std::max(width, row.id.size());
  std::string table = fmt::format("{:<{}}  {:>9}  MODIFIED\n", heading, width, "SIZE");
  for (const CachedModel& row : rows) {
    table += fmt::format("{:<{}}  {:>9}  {}", row.id, width, FormatBytes(row.bytes), DateOf(row));
    if (row.state != CachedModel::State::kWhole)
      table += fmt::format("  {}", NameOfState(row.state));
    table += row.in_use ? "  in use\n" : "\n";
  }
  return WithoutControls(table);
}

nlohmann::json StorageJson(std::span<const CachedModel> rows) {
  nlohmann::json list = nlohmann::json::array();
  for (const CachedModel& row : rows) {
    list.push_back({{"name", row.id},
                    {"path", row.path.string()},
                    {"bytes", row.bytes},
                    {"modified", DateOf(row)},
                    {"state", NameOfState(row.state)},
                    {"in_use", row.in_use}});
  }
  return list;
}

}  // namespace

absl::Status RunList(const ListFlags& flags) {
  const std::filesystem::path cache = HubSettings::FromEnvironment().cache;
  std::vector<CachedModel> models;
  for (const std::string& name : ListCachedRepos(cache)) {
    std::ranges::move(ListCachedModels(CachedRepo::Read(cache, name)), std::back_inserter(models));
  }
  const std::vector<CachedModel> experts = ListExperts(ExpertFolderOr(flags.expert_folder));
  if (flags.json) {
    const nlohmann::json both = {{"models", StorageJson(models)},
                                 {"experts", StorageJson(experts)}};
    WriteNow(stdout, both.dump(2, ' ', true, nlohmann::json::error_handler_t::replace) + "\n");
    return absl::OkStatus();
  }
  if (models.empty()) {
    TellUser(fmt::format("no model is in {}; `spillway pull MODEL` downloads one",
                         cache.empty() ? "a cache" : cache.string()));
  } else {
    WriteNow(stdout, StorageTable("MODEL", models) + (experts.empty() ? "" : "\n"));
  }
  if (!experts.empty()) WriteNow(stdout, StorageTable("EXPERT FILE", experts));
  return absl::OkStatus();
}

}  // namespace spillway
