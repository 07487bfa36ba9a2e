#pragma once

#include <memory>
#include <optional>
#include <string>

#include "engine/experts/expert_options.h"
#include "engine/runtime/engine.h"
#include "server/cli/open_device.h"
#include "server/service/served_model.h"

namespace spillway {

inline constexpr const char* kDefaultModel = "HuggingFaceTB/SmolLM2-135M-Instruct";
inline constexpr const char* kDefaultModelQuantization = "hqq:8";
inline constexpr float kDefaultModelTemperature = 0.2F;

// Empty strings are unset.
struct ModelFlags {
  std::string model;
  std::string quantize;
  std::string chat_template;
  std::string served_name;
  DeviceFlags device;
  std::optional<size_t> memory_budget;
  std::optional<int> max_context;
  ExpertOptions experts;  // loading supplies the threads, the name and a missing folder
};

struct LoadedModel {
  std::unique_ptr<Device> device;
  std::unique_ptr<Engine> engine;  // after the device, so that it goes first
  ServedModel served;
  std::string summary;  // a few lines on what was loaded and where it lies
};

// Downloads the model if need be, and puts it on the device. Progress and warnings go to stderr.
// Ends as Cancelled soon after a stop signal. The model's files are closed when it returns.
absl::StatusOr<LoadedModel> LoadModel(const ModelFlags& flags, int max_sequences);

// Ends the process with status 1 and runs no destructor, since a failed engine's may hang.
[[noreturn]] void ExitWithoutUnloading();

}  // namespace spillway
