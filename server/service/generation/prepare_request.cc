#include "server/service/generation/prepare_request.h"

#include <algorithm>
#include <utility>

#include "server/service/admission/request_bytes.h"
#include "server/service/prompt/expected_reuse.h"
#include "server/service/prompt/prompts.h"
#include "server/service/settings.h"

namespace spillway {

absl::StatusOr<PreparedRequest> PrepareRequest(const GenerationRequest& request,
                                               const ServedModel& model, const EngineLimits& limits,
                                               Metrics& metrics, OpenRequest& open) {
  Ticket& ticket = *open.ticket();
  ReplyCollector& reply = open.reply();
  SPILLWAY_ASSIGN_OR_RETURN(TokenRequest settings, ResolveSettings(request, model));
  settings.owner = ticket.owner();
  settings.prefix_scope = ticket.key_name() + '\n' + request.cache_salt;  // no name has a newline
  settings.counts = metrics.CountsOfKey(ticket.key_name());
  std::vector<TokenIds> prompts;
  SPILLWAY_RETURN_IF_ERROR(
      ticket.RunMetered(Ticket::Use::kReading, TimeLimitOf(TaskCost::kHeavy), [&] {
        SPILLWAY_ASSIGN_OR_RETURN(prompts, EncodePrompts(request, model));
        return absl::OkStatus();
      }));
  PreparedRequest prepared;
  int64_t allowed_tokens = 0;
  for (size_t i = 0; i < prompts.size(); ++i) {
    const TokenIds& prompt = prompts[i];
    const Prompt& asked = request.prompts[i];
    SPILLWAY_ASSIGN_OR_RETURN(const bool constrained,
                              prepared.grammars.AddPrompt(asked, prompt, request, model));
    const auto rules = MakeReplyRules(asked, prompt, request.format, model);
    reply.CountPrompt(prompt);
    if (model.keeps_snapshots) settings.reuse = ExpectReuse(asked, prompt, request, model);
    const int room = model.max_context - static_cast<int>(prompt.size());
    TokenRequest first = settings;
    first.prompt = prompt;
    first.max_tokens = std::min(settings.max_tokens, room);
    first.min_tokens = std::min(settings.min_tokens, room);
    const size_t mask_bytes = constrained ? MaskWords(model.vocab_size) * sizeof(uint32_t) : 0;
    const size_t choice_bytes = BytesOfChoice(request, asked, first, limits) + mask_bytes;
    SPILLWAY_RETURN_IF_ERROR(
        ticket.HoldMore(Ticket::Use::kSequences, request.n * static_cast<int64_t>(choice_bytes)));
    for (int64_t copy = 0; copy < request.n; ++copy) {
      Submission submission{.request = first, .outbox = open.MakeOutbox()};
      submission.request.sampling.seed += copy;
      allowed_tokens += submission.request.max_tokens;
      std::shared_ptr<ChoiceConstraint> constraint;
      if (constrained) {
        constraint = open.MakeConstraint(settings.stop_tokens, GrammarParam(request.format));
        prepared.grammars.AddChoice(constraint);
        prepared.ended = constraint->request_ended();
        submission.constraint = constraint->MakeTokenConstraint();
      }
      const int index = static_cast<int>(prepared.submissions.size());
      reply.AddChoice({.outbox = submission.outbox,
                       .writer = ChoiceWriter(*model.tokenizer, request, index, prompt, rules),
                       .constraint = constraint,
                       .counts_prompt = copy == 0});
      prepared.submissions.push_back(std::move(submission));
    }
  }
  reply.Start(request);
  // Choices without a max_tokens seldom fill the context, so they are checked as they grow.
  if (request.stopping.max_tokens) SPILLWAY_RETURN_IF_ERROR(reply.CheckReplySize(allowed_tokens));
  SPILLWAY_RETURN_IF_ERROR(ticket.Hold(Ticket::Use::kGrammars, prepared.grammars.bytes()));
  return prepared;
}

}  // namespace spillway
