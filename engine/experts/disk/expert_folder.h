#pragma once

// Names the files in the expert folder after their weights, and removes stale ones.

#include <filesystem>
#include <string>
#include <string_view>

#include "engine/weights/model_source.h"

namespace spillway {

// The model's name and fingerprint, and the path and stamp of each of its files. It goes into the
// header, so that a later run can tell whether those weights still exist.
std::string OriginOfExperts(std::string_view model_name, const ModelSource& model);

// Like "Mixtral-8x7B-3f2a09c1d4e5b678.experts".
std::filesystem::path ExpertFileNameFor(std::string_view origin);

// Removes the files whose weights have changed or gone, those of older versions, and the partial
// files of writers that have died. Any file that a process has locked stays, and so does any that
// Spillway did not write under its present name.
void RemoveStaleExpertFiles(const std::filesystem::path& folder);

}  // namespace spillway
