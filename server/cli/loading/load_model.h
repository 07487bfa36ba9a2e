#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "engine/runtime/engine.h"
#include "server/cli/loading/model_files.h"
#include "server/service/served_model.h"

namespace spillway {

struct LoadedModel {
  std::unique_ptr<Device> device;
  std::unique_ptr<Engine> engine;  // declared after the device, so that it is destroyed first
  ServedModel served;
  std::string summary;  // a few lines on what was loaded and where it lies
  std::vector<std::shared_ptr<const File>> holds;  // which keep `spillway rm` away
};

// Downloads the model if need be, and puts it on the device. Progress and warnings go to stderr.
// Ends as Cancelled soon after a stop signal. The model's files are not read after it returns.
absl::StatusOr<LoadedModel> LoadModel(const ModelFlags& given, int max_sequences);

struct ModelToLoad {
  ModelFlags flags;
  ModelPaths paths;
  OpenedModel stored;
  OpenedModel opened;  // as --quantize makes it
};

// The last stage of LoadModel, for a command that has opened the model and the device itself.
absl::StatusOr<std::unique_ptr<Engine>> PutOnDevice(const ModelToLoad& model, Device& device,
                                                    int max_sequences,
                                                    std::function<bool()> cancelled);

// Ends the process with status 1 and runs no destructor, since a failed engine's may hang.
[[noreturn]] void ExitWithoutUnloading();

}  // namespace spillway
