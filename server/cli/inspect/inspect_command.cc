#include "server/cli/inspect/inspect_command.h"

#include <future>

#include "engine/runtime/load_engine.h"
#include "server/cli/console.h"
#include "server/cli/loading/model_files.h"
#include "server/cli/signals.h"

namespace spillway {
namespace {

absl::Status Plan(const ModelFlags& flags, const OpenedModel& stored, const OpenedModel& model,
                  DeviceInfo device, Inspection& found) {
  // A budget above the device's memory is taken as a question about another machine.
  if (flags.memory_budget && *flags.memory_budget > device.usable_memory) {
    if (device.total_memory > 0) {
      found.warnings.push_back(fmt::format("the budget is more than the {} that {} has to spare",
                                           FormatBytes(device.usable_memory), device.name));
    }
    device.total_memory = device.usable_memory = SIZE_MAX;
  }
  found.device = device.name;
  SPILLWAY_ASSIGN_OR_RETURN(const MemoryEstimate memory, EstimateMemory(model, device, flags));
  found.memory = memory;
  if (auto warning = WarnOfDenseExpertsOnDisk(model, device, flags)) {
    found.warnings.push_back(*std::move(warning));
  }
  if (memory.fits()) return absl::OkStatus();
  return DoesNotFit({memory.least_budget, MemoryNeed::Kind::kEstimate}, device,
                    {.memory_budget = flags.memory_budget,
                     .shrinking_command = CommandThatFits(stored, device, flags)});
}

absl::Status Inspect(const ModelFlags& flags, Inspection& found) {
  auto device = std::async([&] { return EstimateChosenDevice(flags); });
  SPILLWAY_ASSIGN_OR_RETURN(const ModelPaths paths,
                            FetchModelFiles(flags, StopRequested, /*headers_only=*/true));
  auto text = std::async([&] { return LoadModelText(flags, paths, {}); });
  SPILLWAY_ASSIGN_OR_RETURN(const OpenedModel stored, OpenStoredModel(flags, paths));
  found.name = ModelName(flags, paths);
  found.model = stored;
  found.warnings = stored.warnings;
  SPILLWAY_ASSIGN_OR_RETURN(const OpenedModel model, ApplyQuantizeFlag(flags, stored));
  found.model = model;

  const absl::StatusOr<ServedModel> served = text.get();
  absl::Status status = served.status();
  if (served.ok()) {
    const absl::Status& chat = served->chat_template.status();
    found.text = {.tokens = served->tokenizer->vocab_size(), .has_chat_template = chat.ok()};
    if (!chat.ok() && !absl::IsNotFound(chat)) found.warnings.push_back(MessageOf(chat));
  }
  const absl::StatusOr<DeviceInfo> info = device.get();
  status.Update(info.ok() ? Plan(flags, stored, model, *info, found) : info.status());
  return status;
}

}  // namespace

absl::Status RunInspect(const InspectFlags& flags) {
  CatchStopSignals();
  Inspection found;
  found.verdict = Inspect(WithDefaultModel(flags.model), found);
  WriteNow(stdout, flags.json ? InspectionAsJson(found) : InspectionAsText(found));
  return found.verdict;
}

}  // namespace spillway
