#pragma once

// The entry to constrained decoding. GrammarCompiler turns a request's response format and tools
// into a grammar, and GrammarCursor then gives the mask of the tokens that it allows at each step.
// A JSON Schema is first reduced to sets of values (schema/), whose strings and numbers are regular
// expressions (regex/). Those sets are written as EBNF (rules/), which xgrammar compiles.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <stop_token>
#include <vector>

#include "engine/text/grammar/grammar_cache.h"
#include "engine/text/grammar/grammar_cursor.h"
#include "engine/text/grammar/grammar_limits.h"
#include "engine/text/grammar/grammar_spec.h"
#include "engine/text/tokenizer/tokenizer.h"

namespace spillway {

struct GrammarVocabulary;

struct GrammarOptions {
  size_t cached_grammars = 128;
  size_t cached_bytes = size_t{128} << 20;
  std::chrono::nanoseconds compile_time = kMaxCompileTime;
  size_t compile_bytes = kMaxGrammarWorkBytes;
};

// Compiles and caches the grammars for one model. Every method is thread-safe.
class GrammarCompiler {
 public:
  // Costs nothing until the first Compile. `vocab_size` is the engine's, which may be padded.
  GrammarCompiler(std::shared_ptr<const Tokenizer> tokenizer, int vocab_size,
                  std::vector<int32_t> end_tokens, GrammarOptions options = {});

  // Looks only in the cache, and never waits for a compilation. Returns null on a miss.
  std::shared_ptr<const Grammar> Find(const GrammarSpec& spec);
  // This may take seconds. The error is an InvalidArgument, or Cancelled soon after `stop`.
  absl::StatusOr<std::shared_ptr<const Grammar>> Compile(const GrammarSpec& spec,
                                                         std::stop_token stop = {});

 private:
  absl::StatusOr<std::shared_ptr<const Grammar>> Build(const GrammarSpec& spec,
                                                       std::stop_token stop);

  const std::shared_ptr<const Tokenizer> tokenizer_;
  const int vocab_size_;
  const std::vector<int32_t> end_tokens_;
  const GrammarOptions options_;

  std::mutex vocabulary_mutex_;
  std::shared_ptr<GrammarVocabulary> vocabulary_;
  GrammarCache cache_;
};

}  // namespace spillway
