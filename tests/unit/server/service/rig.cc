#include "tests/unit/server/service/rig.h"

#include <algorithm>
#include <thread>

#include "tests/unit/support/toy_tokenizers.h"

namespace spillway {

bool ScriptedEngine::Submit(const StepPlan& plan) {
  for (const SequenceStep& step : plan.sequences) {
    std::vector<SampleResult>& results = result_.sequences.emplace_back().tokens;
    const auto add = [&](int32_t token) {
      const TokenLogprob chosen{token, -static_cast<float>(token)};
      const bool finite = std::ranges::find(step.tokens, kNanToken) == step.tokens.end();
      results.push_back({.chosen = chosen, .finite = finite ? 1 : 0, .top = {chosen}});
    };
    for (const int32_t token : step.scored_tokens) add(token);
    if (step.samples && MaskIsLate(step.sampling)) {
      results.push_back({.finite = 1, .mask_was_late = 1});
    } else if (step.samples) {
      add(script_[drawn_.at(step.slot)++ % script_.size()]);
    }
    last_sampling_ = step.sampling;
  }
  return true;
}

absl::StatusOr<StepResult> ScriptedEngine::Collect() {
  WaitFor([this] { return !frozen; });
  if (lost) return absl::InternalError("the device is lost");
  return std::exchange(result_, {});
}

Rig::Rig(TokenIds script, const RigOptions& options)
    : engine(std::move(script)), batcher(engine, options.batcher), service(options.service) {
  ServedModel model{.name = "toy", .defaults = options.defaults, .longest_token_bytes = 8};
  model.tokenizer = ToyTokenizer(options.sentence_piece ? SentencePieceFile() : ByteLevelFile());
  model.chat_template = ChatTemplate::Parse(options.chat_template, {{"bos_token", "<s>"}});
  model.defaults.eos_token_ids = {kToyEos};
  service.Start(std::move(model), batcher);
}

Rig::~Rig() { engine.frozen = false; }

Outcome Rig::Run(GenerationRequest request) {
  Outcome outcome;
  outcome.status = service.GenerateAndWait(std::move(request), [&](const Update& update) {
    for (const ReplyChoice& piece : update.choices) {
      outcome.pieces.push_back(piece);
      AppendPiece(piece, outcome.whole);
    }
    outcome.usage = update.usage;
    return true;
  });
  return outcome;
}

double Rig::Metric(std::string_view sample) const {
  const std::string text = service.RenderMetrics();
  const size_t line = text.find(fmt::format("\n{} ", sample));
  SPILLWAY_CHECK(line != std::string::npos);
  return std::stod(text.substr(line + sample.size() + 2));
}

Listener Inbox::listener() {
  return [this](Update update) {
    const std::scoped_lock lock(mutex_);
    updates_.push_back(std::move(update));
    arrived_.notify_one();
  };
}

Update Inbox::Wait() {
  std::unique_lock lock(mutex_);
  arrived_.wait(lock, [this] { return !updates_.empty(); });
  Update update = std::move(updates_.front());
  updates_.pop_front();
  return update;
}

bool Inbox::empty() const {
  const std::scoped_lock lock(mutex_);
  return updates_.empty();
}

TokenIds Bytes(std::string_view text) {
  TokenIds ids;
  for (const char byte : text) ids.push_back(static_cast<uint8_t>(byte));
  return ids;
}

GenerationRequest Ask(Prompt prompt, int64_t max_tokens, bool stream) {
  return {.prompts = {std::move(prompt)}, .stopping = {.max_tokens = max_tokens}, .stream = stream};
}

void WaitFor(const std::function<bool()>& condition) {
  while (!condition()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace spillway
