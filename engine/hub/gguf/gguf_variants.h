#pragma once

// A GGUF repository holds one model in many quantizations. These are told apart by their names.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/hub/listing.h"

namespace spillway {

struct GgufVariant {
  std::string name;                // of its file, without a part's number and ".gguf"
  std::string label;               // in capitals, such as "UD-Q4_K_XL"; empty if the name has none
  std::vector<std::string> files;  // those of its parts that are listed, in order
  uint64_t bytes = 0;
  bool whole = true;    // no part is missing
  bool draft = false;   // only a file's own name selects it
  bool cached = false;  // the caller sets this
};

// Returns them from small to large, without vision projectors and importance matrices. Of a variant
// that is there both in parts and as one file, both are returned.
std::vector<GgufVariant> ListGgufVariants(const Listing& listing, std::string_view repo_name);

// Finds the one variant that a label, a file's name or the telling part of a name selects, in any
// case. The error lists the tags that exist.
absl::StatusOr<const GgufVariant*> FindTaggedVariant(std::span<const GgufVariant> variants,
                                                     std::string_view tag);

// Returns the variant's label, or its name if the label does not select it.
std::string TagOfVariant(std::span<const GgufVariant> variants, const GgufVariant& variant);
// "Q4_K_M, Q8_0"
std::string ListTags(std::span<const GgufVariant> variants);

// The bits that a label promises for each weight, or 0 if it is no label.
int NominalBits(std::string_view label);

}  // namespace spillway
