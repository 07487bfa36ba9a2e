#pragma once

#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "engine/text/grammar/grammar_compiler.h"
#include "server/service/grammar/choice_guide.h"
#include "server/service/request.h"
#include "server/service/served_model.h"

namespace spillway {

// The field that errors in following a request's grammars name.
std::string GrammarParam(const AnswerFormat& format);

// The grammars that a request's choices wait for.
class ReplyGrammars {
 public:
  // Says whether the replies to this prompt, which is checked and encoded as `ids`, need one.
  absl::StatusOr<bool> AddPrompt(const Prompt& prompt, const TokenIds& ids,
                                 const GenerationRequest& request, const ServedModel& model);
  // For the prompt last added.
  void AddChoice(std::weak_ptr<ChoiceGuide> guide);

  // Starts the guides whose grammars are at hand. True if that was all of them.
  bool StartKept(GrammarCompiler& compiler);
  // Starts the rest, which may take seconds. After an error it can be called again.
  absl::Status CompileAndStart(GrammarCompiler& compiler, std::stop_token stop);

  [[nodiscard]] size_t bytes() const { return bytes_; }

 private:
  struct Wanted {
    GrammarSpec spec;
    std::vector<std::weak_ptr<ChoiceGuide>> guides;

    void Start(const std::shared_ptr<const Grammar>& grammar) const;
  };

  std::vector<Wanted> wanted_;
  std::string format_param_;
  std::string last_key_;
  size_t bytes_ = 0;
};

}  // namespace spillway
