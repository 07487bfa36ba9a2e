#include "engine/hub/listing.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/escaping.h"
#include "base/json_fields.h"
#include "base/sizes.h"
#include "base/status.h"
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
  if (!IsSafeRelativePath(name)) return refuse("lies outside the model's folder");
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
  const nlohmann::json entries = nlohmann::json::parse(page, nullptr, /*allow_exceptions=*/false);
  if (!entries.is_array()) {
    return InvalidArgument("the hub's answer is not a list of files; check HF_ENDPOINT");
  }
  for (const nlohmann::json& item : entries) {
    const JsonFields entry(item);
    if (entry.String("type") != "file") continue;
    ListedFile file{.git_sha1 = entry.String("oid").value_or(""),
                    .sha256 = entry.Section("lfs").String("oid").value_or(""),
                    .xet_hash = entry.String("xetHash").value_or("")};
    if (file.hash().starts_with('*')) return absl::PermissionDeniedError("the hashes are hidden");
    SPILLWAY_RETURN_IF_ERROR(AddListedFile(entry.String("path").value_or(""), entry.Value("size"),
                                           std::move(file), listing));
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
  const nlohmann::json record = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  const JsonFields fields(record);
  if (fields.Value("format_version") != kRecordVersion || !fields.IsObject("files")) {
    return std::nullopt;
  }
  Listing listing;
  for (const auto& [name, item] : fields.Value("files").items()) {
    const JsonFields entry(item);
    ListedFile file{.git_sha1 = entry.String("blob_id").value_or(""),
                    .sha256 = entry.String("lfs_sha256").value_or(""),
                    .xet_hash = entry.String("xet_hash").value_or("")};
    if (!AddListedFile(name, entry.Value("size"), std::move(file), listing).ok()) {
      return std::nullopt;
    }
  }
  return listing;
}

}  // namespace spillway
