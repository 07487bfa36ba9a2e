#include "server/service/generation/request_intake.h"

#include <algorithm>
#include <stop_token>
#include <utility>
#include <vector>

#include "server/service/admission/request_bytes.h"
#include "server/service/catch_exceptions.h"
#include "server/service/grammar/reply_grammars.h"
#include "server/service/prompt/prompts.h"
#include "server/service/settings.h"

namespace spillway {

struct RequestIntake::Prepared {
  std::vector<Submission> submissions;  // for the batcher, once the grammars have started
  ReplyGrammars grammars;
  std::stop_token ended;  // set only if there are grammars
};

std::optional<ReasoningBudget> RequestIntake::BudgetOf(const GenerationRequest& request,
                                                       const TokenRequest& settings,
                                                       const ReplyRules* rules) const {
  const int64_t asked = request.reasoning_budget.value_or(-1);
  if (asked < 0 || asked >= settings.max_tokens || !closer_) return std::nullopt;
  if (rules == nullptr || rules->form.phase == ReasoningPhase::kAfter) return std::nullopt;
  int budget = static_cast<int>(asked);
  // A stop token is banned until min_tokens, so it cannot be forced before that.
  if (std::ranges::any_of(settings.stop_tokens, [&](int32_t id) { return closer_->Uses(id); })) {
    budget = std::max(budget, settings.min_tokens);
  }
  return ReasoningBudget(closer_, rules->form.phase, budget);
}

absl::StatusOr<RequestIntake::Prepared> RequestIntake::Prepare(const GenerationRequest& request,
                                                               OpenRequest& open) {
  Ticket& ticket = *open.ticket();
  ReplyCollector& reply = open.reply();
  SPILLWAY_ASSIGN_OR_RETURN(TokenRequest settings, ResolveSettings(request, model_));
  settings.owner = ticket.owner();
  settings.prefix_scope = ticket.key_name() + '\n' + request.cache_salt;  // no name has a newline
  settings.counts = metrics_.CountsOfKey(ticket.key_name());
  std::vector<TokenIds> prompts;
  SPILLWAY_RETURN_IF_ERROR(
      ticket.RunMetered(Ticket::Use::kReading, TimeLimitOf(TaskCost::kHeavy), [&] {
        SPILLWAY_ASSIGN_OR_RETURN(prompts, EncodePrompts(request, model_));
        return absl::OkStatus();
      }));
  Prepared prepared;
  int64_t allowed_tokens = 0;
  for (size_t i = 0; i < prompts.size(); ++i) {
    const TokenIds& prompt = prompts[i];
    const Prompt& asked = request.prompts[i];
    SPILLWAY_ASSIGN_OR_RETURN(const bool constrained,
                              prepared.grammars.AddPrompt(asked, prompt, request, model_));
    const auto rules = MakeReplyRules(asked, prompt, request.format, model_);
    reply.CountPrompt(prompt);
    if (model_.keeps_snapshots) settings.reuse = ExpectReuse(asked, prompt, request, model_);
    const int room = model_.max_context - static_cast<int>(prompt.size());
    TokenRequest first = settings;
    first.prompt = prompt;
    first.max_tokens = std::min(settings.max_tokens, room);
    first.min_tokens = std::min(settings.min_tokens, room);
    const std::optional<ReasoningBudget> budget = BudgetOf(request, first, rules.get());
    const size_t mask_bytes =
        constrained || budget ? MaskWords(model_.vocab_size) * sizeof(uint32_t) : 0;
    const size_t choice_bytes = BytesOfChoice(request, asked, first, limits_) + mask_bytes;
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
        if (budget) constraint->LimitReasoning(*budget);
      } else if (budget) {
        submission.constraint = budget->MakeTokenConstraint();
      }
      const int index = static_cast<int>(prepared.submissions.size());
      reply.AddChoice({.outbox = submission.outbox,
                       .writer = ChoiceWriter(*model_.tokenizer, request, index, prompt, rules),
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

absl::Status RequestIntake::Submit(const GenerationRequest& request,
                                   const std::shared_ptr<OpenRequest>& open) {
  SPILLWAY_ASSIGN_OR_RETURN(Prepared prepared, Prepare(request, *open));
  if (prepared.grammars.StartCached(compiler_)) return SubmitToBatcher(prepared);
  open->DeferAdmission();
  PostCompile(open, std::make_shared<Prepared>(std::move(prepared)), TaskCost::kLight);
  return absl::OkStatus();
}

// A grammar's size says little about how long it takes to compile. So a compile that exceeds the
// time limit of its cost class starts again in the next class, which wastes at most a second.
void RequestIntake::PostCompile(const std::shared_ptr<OpenRequest>& open,
                                const std::shared_ptr<Prepared>& prepared, TaskCost cost) {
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

absl::Status RequestIntake::SubmitToBatcher(Prepared& prepared) {
  std::vector<Submission> submissions = std::move(prepared.submissions);
  return registry_.IfServing(
      [&](Batcher& batcher) { return batcher.Submit(std::move(submissions)); });
}

}  // namespace spillway
