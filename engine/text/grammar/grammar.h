#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "engine/text/grammar/grammar_cursor.h"
#include "engine/text/grammar/vocabulary.h"
#include "engine/text/reply/reply_syntax.h"
#include "xgrammar/compiler.h"

namespace spillway {

// Only this layer looks inside.
struct Grammar {
  // A special token that stands for a piece of the reply's syntax.
  struct Marker {
    int32_t token = 0;
    std::string_view text;
  };

  std::shared_ptr<const GrammarVocabulary> vocabulary;
  xgrammar::CompiledGrammar compiled;
  std::vector<Marker> markers;
  ReasoningSyntax reasoning;
  ReasoningPhase phase = ReasoningPhase::kAfter;
  bool free_answer = false;
  bool has_objects = false;  // of JSON, or calls
  bool xml_calls = false;
  bool drops_leading_space = false;
  NextTokens first;
};

}  // namespace spillway
