#include "engine/text/grammar/grammar_compiler.h"

#include <optional>
#include <utility>

#include "engine/text/grammar/grammar.h"
#include "engine/text/grammar/rules/reply_grammar.h"
#include "engine/text/grammar/work_budget.h"

namespace spillway {
namespace {

std::vector<Grammar::Marker> SpecialMarkers(const GrammarSpec& spec,
                                            const GrammarVocabulary& vocabulary) {
  ReplySyntax used = spec.syntax;
  if (spec.tools.empty()) used.tools = {};
  if (spec.phase == ReasoningPhase::kAfter) used.reasoning = {};
  std::vector<Grammar::Marker> markers;
  for (const std::string_view text : MarkersOf(used)) {
    const std::optional<int32_t> token = vocabulary.tokenizer->FindToken(text);
    if (token && *token < vocabulary.size && vocabulary.tokenizer->IsSpecial(*token)) {
      markers.push_back({.token = *token, .text = text});
    }
  }
  return markers;
}

bool HasObjects(const GrammarSpec& spec) {
  const AnswerKind kind = spec.answer.kind;
  return !spec.tools.empty() || kind == AnswerKind::kJsonObject || kind == AnswerKind::kJsonSchema;
}

}  // namespace

GrammarCompiler::GrammarCompiler(std::shared_ptr<const Tokenizer> tokenizer, int vocab_size,
                                 std::vector<int32_t> end_tokens, GrammarOptions options)
    : tokenizer_(std::move(tokenizer)),
      vocab_size_(vocab_size),
      end_tokens_(std::move(end_tokens)),
      options_(options),
      cache_(options.cached_grammars, options.cached_bytes) {}

std::shared_ptr<const Grammar> GrammarCompiler::Find(const GrammarSpec& spec) {
  return cache_.Find(KeyOf(spec));
}

absl::StatusOr<std::shared_ptr<const Grammar>> GrammarCompiler::Compile(const GrammarSpec& spec,
                                                                        std::stop_token stop) {
  SPILLWAY_RETURN_IF_ERROR(CheckSize(spec.answer));
  SPILLWAY_RETURN_IF_ERROR(CheckSize(spec.tools));
  {
    const std::scoped_lock lock(vocabulary_mutex_);
    if (!vocabulary_) {
      vocabulary_ = std::make_shared<GrammarVocabulary>(tokenizer_, vocab_size_, end_tokens_);
    }
  }
  if (auto cached = Find(spec)) return cached;
  auto grammar = Build(spec, stop);
  if (!grammar.ok()) return grammar;
  cache_.Insert(KeyOf(spec), *grammar);
  return grammar;
}

absl::StatusOr<std::shared_ptr<const Grammar>> GrammarCompiler::Build(const GrammarSpec& spec,
                                                                      std::stop_token stop) {
  std::optional<xgrammar::CompiledGrammar> compiled;
  {
    WorkBudget budget(options_.compile_time, static_cast<int64_t>(options_.compile_bytes), stop);
    SPILLWAY_ASSIGN_OR_RETURN(const std::string rules, ReplyGrammar(spec, budget));
    SPILLWAY_RETURN_IF_ERROR(
        budget.Call([&] { compiled = vocabulary_->compiler.CompileGrammar(rules); }));
  }
  auto grammar = std::make_shared<Grammar>(
      Grammar{.vocabulary = vocabulary_,
              .compiled = *std::move(compiled),
              .markers = SpecialMarkers(spec, *vocabulary_),
              .reasoning = spec.syntax.reasoning,
              .phase = spec.phase,
              .free_answer = spec.answer.kind == AnswerKind::kText,
              .has_objects = HasObjects(spec),
              .xml_calls = !spec.tools.empty() && spec.syntax.tools.style == ToolStyle::kQwenXml,
              .drops_leading_space = spec.drops_leading_space});
  SPILLWAY_ASSIGN_OR_RETURN(grammar->first, GrammarCursor(grammar).Start(stop));
  if (!grammar->first.complete && grammar->first.mask == EmptyMask(vocab_size_)) {
    return InvalidArgument("admits no text that this model can write");
  }
  return grammar;
}

}  // namespace spillway
