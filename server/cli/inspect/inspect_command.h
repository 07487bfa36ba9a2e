#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/cli/loading/memory_estimate.h"
#include "server/cli/loading/model_flags.h"

namespace spillway {

struct InspectFlags {
  ModelFlags model;
  bool json = false;
};

// Prints as much of the report as it can, and fails if the model would not load.
absl::Status RunInspect(const InspectFlags& flags);

// What `inspect` found. After an error, the parts that depend on the failed step are unset.
struct Inspection {
  struct Text {
    int tokens = 0;
    bool has_chat_template = false;
  };

  std::string name;
  std::optional<OpenedModel> model;
  std::optional<Text> text;
  std::string device;
  std::optional<MemoryEstimate> memory;
  std::vector<std::string> warnings;
  absl::Status verdict;
};

std::string InspectionAsText(const Inspection& found);
std::string InspectionAsJson(const Inspection& found);

}  // namespace spillway
