#include "engine/hub/gguf/gguf_repo.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "base/sizes.h"
#include "base/status.h"
#include "engine/hub/cache/snapshot.h"
#include "engine/hub/callbacks.h"
#include "engine/hub/gguf/best_fit.h"
#include "engine/hub/gguf/remote_header.h"
#include "engine/hub/selection.h"

namespace spillway {

bool SelectsGguf(const RepoId& id, const Listing& listing) {
  return !id.tag.empty() ||
         (!HasTensorFiles(listing) && !ListGgufVariants(listing, id.name).empty());
}

bool GgufRepo::InSnapshot(const GgufVariant& variant, const std::string& commit,
                          const Listing& listing) const {
  return variant.whole && std::ranges::all_of(variant.files, [&](const std::string& file) {
           return HasListedSize(cache_.Snapshot(commit) / file, listing.at(file));
         });
}

absl::StatusOr<const GgufVariant*> GgufRepo::BestOf(std::span<const GgufVariant* const> candidates,
                                                    HeaderReader read) {
  if (candidates.empty()) return nullptr;
  const GgufVariant& sample = UsualVariant(candidates);
  if (!options_.measure_room) return &sample;
  // The variants share their shapes, so one header tells for all.
  SPILLWAY_ASSIGN_OR_RETURN(const GgufCheckpoint headers, read(sample));
  SPILLWAY_ASSIGN_OR_RETURN(const GgufRoom room, options_.measure_room(headers));
  return ChooseBestFit(candidates, room);
}

absl::StatusOr<const GgufVariant*> GgufRepo::ChooseUntagged(std::span<const GgufVariant> variants,
                                                            HeaderReader read) {
  const std::vector<const GgufVariant*> candidates = ListCandidates(variants, false);
  if (candidates.empty()) {
    return InvalidArgument("the repository has no whole GGUF model; use another one");
  }
  if (variants.size() == 1) return candidates.front();
  SPILLWAY_ASSIGN_OR_RETURN(const GgufVariant* best, BestOf(ListCandidates(variants, true), read));
  if (best != nullptr) return best;
  SPILLWAY_ASSIGN_OR_RETURN(best, BestOf(candidates, read));
  if (best != nullptr) return best;
  const GgufVariant& smallest = *candidates.front();
  // Where it costs no download, the memory plan gives the more exact answer.
  if (smallest.cached || options_.headers_only) return &smallest;
  return absl::ResourceExhaustedError(
      fmt::format("even the smallest file of {} ({}) is too large for the memory here; use a "
                  "smaller model, or add :{} to download it anyway",
                  id_.ToString(), FormatBytes(smallest.bytes), TagOfVariant(variants, smallest)));
}

void GgufRepo::TellChoice(std::span<const GgufVariant> variants, const GgufVariant& chosen) const {
  const std::string tag = TagOfVariant(variants, chosen);
  const std::string tags = ListTags(variants);
  std::string line = fmt::format("chose {} ({}){}", tag, FormatBytes(chosen.bytes),
                                 chosen.cached ? " from the cache" : "");
  if (tags != tag && !chosen.cached) line += " to suit the memory here";
  line += fmt::format("; for another, write {}:TAG", id_.ToString());
  NotifyUser(options_, tags == tag ? line : fmt::format("{} with one of {}", line, tags));
}

absl::StatusOr<std::optional<ResolvedModel>> GgufRepo::FindCached(const std::string& commit,
                                                                  const Listing& listing,
                                                                  bool last_resort) {
  std::vector<GgufVariant> variants = ListGgufVariants(listing, id_.name);
  for (GgufVariant& variant : variants) variant.cached = InSnapshot(variant, commit, listing);
  const auto path_of = [&](const GgufVariant& variant) {
    return cache_.Snapshot(commit) / variant.files.front();
  };
  const GgufVariant* chosen = nullptr;
  if (!id_.tag.empty()) {
    // The hub may have the tag by now, so an error is left to Fetch.
    chosen = FindTaggedVariant(variants, id_.tag).value_or(nullptr);
  } else if (const auto cached = ListCandidates(variants, true); !cached.empty()) {
    const auto read = [&](const GgufVariant& variant) {
      return ReadGgufCheckpoint(path_of(variant));
    };
    if (variants.size() > 1) {
      SPILLWAY_ASSIGN_OR_RETURN(chosen, BestOf(cached, read));
    }
    const bool is_smallest = cached.front() == ListCandidates(variants, false).front();
    if (chosen == nullptr && (last_resort || is_smallest)) chosen = cached.front();
    if (chosen != nullptr) TellChoice(variants, *chosen);
  }
  if (chosen == nullptr || !chosen->cached) return std::nullopt;
  return ResolvedModel{.path = path_of(*chosen)};
}

absl::StatusOr<ResolvedModel> GgufRepo::Fetch(HubClient& client, const std::string& commit,
                                              const Listing& listing) {
  std::vector<GgufVariant> variants = ListGgufVariants(listing, id_.name);
  // An update keeps to the variants that the user has.
  const Listing held = cache_.ListSnapshot(cache_.ReadRef(id_.revision).value_or(commit));
  for (GgufVariant& variant : variants) {
    variant.cached = std::ranges::all_of(variant.files, [&](const std::string& file) {
      return held.contains(file) || cache_.BytesToFetch(listing.at(file)) == 0;
    });
  }
  const GgufVariant* last_read = nullptr;
  absl::StatusOr<GgufCheckpoint> headers;
  const auto read = [&](const GgufVariant& variant) {
    if (std::exchange(last_read, &variant) != &variant) {
      const std::string& first = variant.files.front();
      headers = InSnapshot(variant, commit, listing)
                    ? ReadGgufCheckpoint(cache_.Snapshot(commit) / first)
                    : FetchGgufHeaders(client, commit, listing, first);
    }
    return headers;
  };
  SPILLWAY_ASSIGN_OR_RETURN(const GgufVariant* chosen, id_.tag.empty()
                                                           ? ChooseUntagged(variants, read)
                                                           : FindTaggedVariant(variants, id_.tag));
  if (id_.tag.empty()) TellChoice(variants, *chosen);
  if (options_.headers_only) {
    SPILLWAY_ASSIGN_OR_RETURN(GgufCheckpoint checkpoint, read(*chosen));
    return ResolvedModel{.path = chosen->files.front(),
                         .headers = std::make_shared<GgufCheckpoint>(std::move(checkpoint))};
  }
  const auto is_absent = [&](const std::string& file) {
    return !HasListedSize(cache_.Snapshot(commit) / file, listing.at(file)) &&
           cache_.BytesToFetch(listing.at(file)) > 0;
  };
  if (options_.check_gguf_headers && std::ranges::any_of(chosen->files, is_absent)) {
    const absl::StatusOr<GgufCheckpoint> checkpoint = read(*chosen);
    // A range has no hash. Whether the file is at fault or its transfer, the download will show.
    if (!absl::IsDataLoss(checkpoint.status())) {
      SPILLWAY_RETURN_IF_ERROR(checkpoint.status());
      SPILLWAY_RETURN_IF_ERROR(options_.check_gguf_headers(*checkpoint));
    }
  }
  SPILLWAY_RETURN_IF_ERROR(DownloadFiles(cache_, commit, listing, chosen->files, client, options_));
  SPILLWAY_RETURN_IF_ERROR(MoveRef(cache_, id_.revision, commit, listing, options_));
  return ResolvedModel{.path = cache_.Snapshot(commit) / chosen->files.front()};
}

}  // namespace spillway
