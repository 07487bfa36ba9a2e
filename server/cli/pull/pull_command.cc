#include "server/cli/pull/pull_command.h"

#include "engine/hub/hub.h"
#include "engine/models/model_settings.h"
#include "engine/models/open_model.h"
#include "engine/text/tokenizer/gguf_tokenizer.h"
#include "server/cli/console.h"
#include "server/cli/loading/gguf_room.h"
#include "server/cli/signals.h"

namespace spillway {

absl::Status RunPull(const ModelFlags& flags) {
  CatchStopSignals();
  HubOptions options = HubOptionsForConsole();
  options.cancelled = StopRequested;
  options.check_before_weights = CheckConfigIsSupported;
  options.check_gguf_headers = [](const GgufCheckpoint& headers) -> absl::Status {
    SPILLWAY_RETURN_IF_ERROR(OpenGgufModel(headers).status());
    // --base can supply a missing tokenizer later.
    const absl::Status text = LoadGgufTokenizer(headers.header).status();
    return absl::IsNotFound(text) ? absl::OkStatus() : text;
  };
  options.measure_room = [&](const GgufCheckpoint& sample) {
    return MeasureGgufRoom(sample, flags);
  };
  SPILLWAY_ASSIGN_OR_RETURN(const std::filesystem::path path,
                            PullModel(WithDefaultModel(flags).model, options));
  WriteNow(stdout, path.string() + "\n");
  return absl::OkStatus();
}

}  // namespace spillway
