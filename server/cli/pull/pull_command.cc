#include "server/cli/pull/pull_command.h"

#include "engine/hub/hub.h"
#include "engine/models/model_settings.h"
#include "server/cli/console.h"
#include "server/cli/loading/model_flags.h"
#include "server/cli/signals.h"

namespace spillway {

absl::Status RunPull(const std::string& id) {
  CatchStopSignals();
  HubOptions options = HubOptionsForConsole();
  options.cancelled = StopRequested;
  options.check_before_weights = CheckConfigIsSupported;
  SPILLWAY_ASSIGN_OR_RETURN(const std::filesystem::path folder,
                            PullModel(id.empty() ? kDefaultModel : id, options));
  WriteNow(stdout, folder.string() + "\n");
  return absl::OkStatus();
}

}  // namespace spillway
