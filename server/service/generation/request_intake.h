#pragma once

#include <memory>
#include <optional>

#include "engine/text/grammar/grammar_compiler.h"
#include "server/service/generation/open_request.h"
#include "server/service/generation/request_registry.h"
#include "server/service/grammar/reasoning_budget.h"

namespace spillway {

// Turns requests into submissions for the batcher. Intake threads call it and compile tasks use it,
// so it must outlive the workers.
class RequestIntake {
 public:
  RequestIntake(const ServedModel& model, const EngineLimits& limits, Metrics& metrics,
                RequestRegistry& registry, Workers& workers)
      : model_(model), limits_(limits), metrics_(metrics), registry_(registry), workers_(workers) {}

  // Call it before OpenRequest::Begin. It returns the batcher's answer, unless a grammar has to be
  // compiled first. In that case it returns OK, and `open` gets the answer later.
  absl::Status Submit(const GenerationRequest& request, const std::shared_ptr<OpenRequest>& open);

 private:
  struct Prepared;

  // Validates and tokenizes the request, holds memory for it, and adds its choices to `open`.
  absl::StatusOr<Prepared> Prepare(const GenerationRequest& request, OpenRequest& open);
  // Returns nothing if the request has no budget, or if its replies cannot reason.
  [[nodiscard]] std::optional<ReasoningBudget> BudgetOf(const GenerationRequest& request,
                                                        const TokenRequest& settings,
                                                        const ReplyRules* rules) const;
  void PostCompile(const std::shared_ptr<OpenRequest>& open,
                   const std::shared_ptr<Prepared>& prepared, TaskCost cost);
  absl::Status SubmitToBatcher(Prepared& prepared);

  const ServedModel& model_;
  const EngineLimits limits_;
  Metrics& metrics_;
  RequestRegistry& registry_;
  Workers& workers_;
  GrammarCompiler compiler_{model_.tokenizer, model_.vocab_size, model_.defaults.eos_token_ids};
  const std::shared_ptr<const ReasoningCloser> closer_ = ReasoningCloser::For(model_);
};

}  // namespace spillway
