#pragma once

#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "engine/text/grammar/grammar_compiler.h"
#include "server/service/grammar/choice_constraint.h"
#include "server/service/request.h"
#include "server/service/served_model.h"

namespace spillway {

// Returns the request field to name in an error from the request's grammars.
std::string GrammarParam(const AnswerFormat& format);

// The grammars that a request's choices are waiting for. An intake thread fills it, and then one
// compile thread at a time may use it.
class ReplyGrammars {
 public:
  // Returns whether replies to this prompt need a grammar. The prompt has been validated and
  // encoded as `ids`.
  absl::StatusOr<bool> AddPrompt(const Prompt& prompt, const TokenIds& ids,
                                 const GenerationRequest& request, const ServedModel& model);
  // Adds a choice of the prompt that was added last.
  void AddChoice(std::weak_ptr<ChoiceConstraint> constraint);

  // Starts the constraints whose grammars are cached. Returns true if that was all of them.
  bool StartCached(GrammarCompiler& compiler);
  // Compiles and starts the rest, which may take seconds. It can be called again after an error.
  absl::Status CompileAndStart(GrammarCompiler& compiler, std::stop_token stop);

  [[nodiscard]] size_t bytes() const { return bytes_; }

 private:
  struct Pending {
    GrammarSpec spec;
    std::string written;  // the start of the answer, from a message that is continued
    std::vector<std::weak_ptr<ChoiceConstraint>> constraints;

    [[nodiscard]] absl::Status Resume(const std::shared_ptr<const Grammar>& grammar) const;
    void Start(const std::shared_ptr<const Grammar>& grammar) const;
  };

  std::vector<Pending> pending_;
  std::string format_param_;
  std::string last_key_;
  size_t bytes_ = 0;
};

}  // namespace spillway
