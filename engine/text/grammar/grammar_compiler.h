#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>
#include <vector>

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

// Makes grammars for one model, and keeps those last used. All calls are safe on any thread.
class GrammarCompiler {
 public:
  // Costs nothing until the first Compile. `vocab_size` is the engine's, which may be padded.
  GrammarCompiler(std::shared_ptr<const Tokenizer> tokenizer, int vocab_size,
                  std::vector<int32_t> end_tokens, GrammarOptions options = {});

  // Never waits for a compile. Null if the grammar is not kept.
  std::shared_ptr<const Grammar> Find(const GrammarSpec& spec);
  // May take seconds. The error is an InvalidArgument, or Cancelled soon after `stop`.
  absl::StatusOr<std::shared_ptr<const Grammar>> Compile(const GrammarSpec& spec,
                                                         std::stop_token stop = {});

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const Grammar> grammar;
    size_t bytes = 0;
  };

  absl::StatusOr<std::shared_ptr<const Grammar>> Build(const GrammarSpec& spec,
                                                       std::stop_token stop);
  void WeighAll();
  void Keep(std::string key, std::shared_ptr<const Grammar> grammar);

  const std::shared_ptr<const Tokenizer> tokenizer_;
  const int vocab_size_;
  const std::vector<int32_t> end_tokens_;
  const GrammarOptions options_;

  std::mutex vocabulary_mutex_;
  std::shared_ptr<GrammarVocabulary> vocabulary_;
  std::mutex cache_mutex_;
  std::list<Entry> cache_;  // the last used first
};

}  // namespace spillway
