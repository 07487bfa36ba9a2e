#include "engine/hub/listing.h"

#include <utility>

#include "absl/strings/escaping.h"
#include "base/sizes.h"
#include "base/status.h"
#include "engine/hub/json_fields.h"
#include "engine/hub/names.h"

namespace spillway {
namespace {

constexpr int kRecordVersion = 1;
// Far above any real file, and low enough that a listing's sizes can be summed.
constexpr uint64_t kLargestFile = 4096 * kGiB;

absl::Status AddListedFile(const std::string& name, const nlohmann::json& size, ListedFile file,
                           Listing& listing) {
  const auto refuse = [&](std::string_view flaw) {
    return InvalidArgument("the hub lists \"{}\", which {}; use another repository",
                           absl::CHexEscape(name.substr(0, 100)), flaw);
  };
  if (!IsContainedName(name)) return refuse("lies outside the model's folder");
  if (!size.is_number_unsigned() || size.get<uint64_t>() > kLargestFile) {
    return refuse("has no valid size");
  }
  if (!IsSha1(file.git_sha1) || !(file.sha256.empty() || IsSha256(file.sha256))) {
    return refuse("has no valid hash");
  }
  file.size = size.get<uint64_t>();
  listing[name] = std::move(file);
  return absl::OkStatus();
}

}  // namespace

absl::Status AddTreePage(std::string_view page, Listing& listing) {
  const nlohmann::json entries = hub_json::Parse(page);
  if (!entries.is_array()) {
    return InvalidArgument("the hub's answer is not a list of files; check HF_ENDPOINT");
  }
  for (const nlohmann::json& entry : entries) {
    if (hub_json::Text(entry, "type") != "file") continue;
    ListedFile file{.git_sha1 = hub_json::Text(entry, "oid"),
                    .sha256 = hub_json::Text(hub_json::Field(entry, "lfs"), "oid"),
                    .xet_hash = hub_json::Text(entry, "xetHash")};
    if (file.hash().starts_with('*')) return absl::PermissionDeniedError("the hashes are hidden");
    SPILLWAY_RETURN_IF_ERROR(AddListedFile(
        hub_json::Text(entry, "path"), hub_json::Field(entry, "size"), std::move(file), listing));
  }
  return absl::OkStatus();
}

std::string FormatListingRecord(const Listing& listing) {
  nlohmann::json record;
  record["format_version"] = kRecordVersion;
  nlohmann::json& files = record["files"] = nlohmann::json::object();
  for (const auto& [name, file] : listing) {
    nlohmann::json& entry = files[name];
    entry["size"] = file.size;
    entry["blob_id"] = file.git_sha1;
    if (!file.sha256.empty()) {
      entry["lfs_sha256"] = file.sha256;
      entry["lfs_size"] = file.size;
    }
    if (!file.xet_hash.empty()) entry["xet_hash"] = file.xet_hash;
  }
  return record.dump(1);
}

std::optional<Listing> ParseListingRecord(std::string_view text) {
  const nlohmann::json record = hub_json::Parse(text);
  const nlohmann::json& files = hub_json::Field(record, "files");
  if (hub_json::Field(record, "format_version") != kRecordVersion || !files.is_object()) {
    return std::nullopt;
  }
  Listing listing;
  for (const auto& [name, entry] : files.items()) {
    ListedFile file{.git_sha1 = hub_json::Text(entry, "blob_id"),
                    .sha256 = hub_json::Text(entry, "lfs_sha256"),
                    .xet_hash = hub_json::Text(entry, "xet_hash")};
    if (!AddListedFile(name, hub_json::Field(entry, "size"), std::move(file), listing).ok()) {
      return std::nullopt;
    }
  }
  return listing;
}

}  // namespace spillway
