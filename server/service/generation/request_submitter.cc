#include "server/service/generation/request_submitter.h"

#include <utility>
#include <vector>

#include "server/service/catch_exceptions.h"

namespace spillway {

absl::Status RequestSubmitter::Submit(const std::shared_ptr<OpenRequest>& open,
                                      PreparedRequest prepared) {
  if (prepared.grammars.StartCached(compiler_)) return SubmitToBatcher(prepared);
  open->DeferAdmission();
  PostCompile(open, std::make_shared<PreparedRequest>(std::move(prepared)), TaskCost::kLight);
  return absl::OkStatus();
}

// A grammar's size says little about how long it takes to compile. So a compile that exceeds the
// time limit of its cost class starts again in the next class, which wastes at most a second.
void RequestSubmitter::PostCompile(const std::shared_ptr<OpenRequest>& open,
                                   const std::shared_ptr<PreparedRequest>& prepared,
                                   TaskCost cost) {
  const auto compile = [this, open, prepared, cost] {
    Ticket& ticket = *open->ticket();
    SPILLWAY_RETURN_IF_ERROR(ticket.status());
    absl::Status compiled = ticket.RunMetered(Ticket::Use::kGrammars, TimeLimitOf(cost), [&] {
      return prepared->grammars.CompileAndStart(compiler_, prepared->ended);
    });
    if (!absl::IsAborted(compiled)) {
      SPILLWAY_RETURN_IF_ERROR(compiled);
      open->ResolveAdmission(SubmitToBatcher(*prepared));
      return absl::OkStatus();
    }
    ticket.ForceHold(Ticket::Use::kGrammars, prepared->grammars.bytes());
    // After Stop the pools may be in their destructors, so this posts under the registry's lock.
    return registry_.IfServing([&](Batcher& /*batcher*/) {
      PostCompile(open, prepared, cost == TaskCost::kLight ? TaskCost::kMedium : TaskCost::kHeavy);
      return absl::OkStatus();
    });
  };
  const auto run = [open, compile] {
    if (absl::Status error = CatchExceptions(compile); !error.ok()) open->Abort(std::move(error));
  };
  workers_.Post(Workers::Kind::kCompile, cost, {open->ticket(), run, prepared->grammars.bytes()});
}

absl::Status RequestSubmitter::SubmitToBatcher(PreparedRequest& prepared) {
  std::vector<Submission> submissions = std::move(prepared.submissions);
  return registry_.IfServing(
      [&](Batcher& batcher) { return batcher.Submit(std::move(submissions)); });
}

}  // namespace spillway
