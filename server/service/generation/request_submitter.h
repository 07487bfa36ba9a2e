#pragma once

#include <memory>

#include "engine/text/grammar/grammar_compiler.h"
#include "server/service/generation/prepare_request.h"
#include "server/service/generation/request_registry.h"

namespace spillway {

// Submits prepared requests to the batcher, after compiling any of their grammars that are not
// cached. Intake threads call it and compile tasks use it, so it must outlive the workers.
class RequestSubmitter {
 public:
  RequestSubmitter(const ServedModel& model, RequestRegistry& registry, Workers& workers)
      : compiler_(model.tokenizer, model.vocab_size, model.defaults.eos_token_ids),
        registry_(registry),
        workers_(workers) {}

  // Returns the batcher's answer. If a grammar has to be compiled, it returns OK at once, and the
  // request gets the answer later.
  absl::Status Submit(const std::shared_ptr<OpenRequest>& open, PreparedRequest prepared);

 private:
  void PostCompile(const std::shared_ptr<OpenRequest>& open,
                   const std::shared_ptr<PreparedRequest>& prepared, TaskCost cost);
  absl::Status SubmitToBatcher(PreparedRequest& prepared);

  GrammarCompiler compiler_;
  RequestRegistry& registry_;
  Workers& workers_;
};

}  // namespace spillway
