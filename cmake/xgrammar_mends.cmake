# Changes to the unpacked xgrammar. They add to it, or mend where it admits the wrong text.

function(mend_xgrammar name old new)
  set(file ${xgrammar_root}/cpp/${name})
  file(READ ${file} text)
  string(FIND "${text}" "${old}" found)
  if(found EQUAL -1)
    message(FATAL_ERROR "xgrammar's ${name} no longer has: ${old}")
  endif()
  string(REPLACE "${old}" "${new}" text "${text}")
  file(WRITE ${file} "${text}")
endfunction()

# EBNF cannot state an automaton. Here a Regex() that starts with "@" is the table of one, as
# engine/text/grammar/regex/automaton.h describes it.
mend_xgrammar(grammar_functor.cc "class GrammarFSMBuilderImpl {" [[
static bool IsTable(const Grammar& grammar, const Grammar::Impl::GrammarExpr& expr) {
  return expr.type == ExprType::kRegex && grammar->GetRegexString(expr)[0] == '@';
}
static FSMWithStartEnd ReadTable(std::string table) {
  FSM fsm(std::count(table.begin(), table.end(), '@'));
  std::vector<int32_t> ends;
  char* at = table.data();
  for (int state = 0; *at == '@'; ++state) {
    if (at[1] == 'y') ends.push_back(state);
    for (at += 2; *at == ' ';) {
      const uint64_t edge = std::strtoull(at, &at, 16);
      fsm.AddEdge(state, edge >> 16, edge >> 8 & 255, edge & 255);
    }
  }
  return FSMWithStartEnd(fsm, 0, std::move(ends));
}
class GrammarFSMBuilderImpl {]])
set(builder "GrammarFSMBuilderImpl builder(result_fsm, rule_name, grammar_builder);")
mend_xgrammar(grammar_functor.cc "${builder}"
  "if (IsTable(grammar, expr)) return ReadTable(grammar->GetRegexString(expr));\n  ${builder}")
set(heading "Result<bool> RegexFSMBuilder::MatchesEmpty(const std::string& regex) {")
mend_xgrammar(fsm_builder.cc "${heading}"
  "${heading}\n  if (regex[0] == '@') return ResultOk(regex[1] == 'y');")

# A repeated character class keeps a counter, and has one mask for all counts. This extends that to
# a table of one character's spellings, escapes included, which may also spell what follows it.
mend_xgrammar(grammar_functor.cc "// Keep the reference to budgeted, suffix/stop, lazy, and" [[
  if (follow_byte_ && IsTable(base_grammar_, ref_rule_body)) {
    counted_repetition_ = true;
    return builder_->AddRepeat(rule_id, lower, upper == -1 ? INT32_MAX : upper);
  }
  //]])
mend_xgrammar(compiled_grammar.cc "body.type != Grammar::Impl::GrammarExprType::kCharacterClass ||"
  [[(body.type != Grammar::Impl::GrammarExprType::kCharacterClass &&
       body.type != Grammar::Impl::GrammarExprType::kRegex) ||]])
mend_xgrammar(compiled_grammar.cc "(bytes & *first_bytes[body_rule_id]).any()" "false")
mend_xgrammar(compiled_grammar.cc "    state = next_state;" [[
    if (state == fsm.GetStart() && follow_bytes.under_any[byte]) {
      return {RepetitionTokenClass::kUndecided};
    }
    state = next_state;]])

# Each rule that a reply entered kept a byte for every state of the whole grammar. States are
# numbered across rules, so one array serves them all.
foreach(file earley_parser.cc earley_parser.h)
  mend_xgrammar(${file} "fsm_state_flags_cache_[rule_id]" "fsm_state_flags_cache_[0]")
endforeach()
mend_xgrammar(earley_parser.cc "fsm_state_flags_cache_(grammar->NumRules())"
  "fsm_state_flags_cache_(1)")

# A token was taken to extend the one sorted before it if it held that anywhere. So where "l]" was
# ruled out, "ll]" was too.
mend_xgrammar(tokenizer_info.cc "token.find(prefix_stack.top().first) == std::string::npos"
  "token.rfind(prefix_stack.top().first, 0) != 0")

# `?` and `{n,}` jumped to an end of their group, from where its own loops could be entered:
# (ab{1,2})? matched "b".
set(nothing "FSMWithStartEnd(FSM(1), 0, {0}, false)")
mend_xgrammar(fsm_builder.cc "child.Optional()" "FSMWithStartEnd::Union({child, ${nothing}})")
mend_xgrammar(fsm_builder.cc "// Guard against FSM state explosion"
  "if (!has_upper_bound) child = FSMWithStartEnd::Concat({child, ${nothing}});\n  //")

# The state that counts a large repetition was merged with its neighbours, so (b.|a{2,200}a*)*
# matched "a". In a rule of its own it has none.
mend_xgrammar(fsm_builder.cc "builder->UpdateLookaheadExact(inner_rule_id, true);" [[
  builder->UpdateLookaheadExact(inner_rule_id, true);
  const auto counted = [&](int least, int most) -> RegexIR::State {
    const int32_t repeat = builder->AddRepeat(inner_rule_id, std::max(least, 1), most);
    const int32_t body = builder->AddChoices({builder->AddSequence({repeat})});
    const RegexIR::RuleRefNode rule{builder->AddRuleWithHint(name_hint, body)};
    if (least > 0) return rule;
    RegexIR::Symbol optional;
    optional.symbol = RegexIR::RegexSymbol::optional;
    optional.state.push_back(rule);
    return optional;
  };]])
foreach(most lower_bound upper_bound)
  mend_xgrammar(fsm_builder.cc "RegexIR::RepeatSubrule{inner_rule_id, lower_bound, ${most}}"
    "counted(lower_bound, ${most})")
endforeach()
mend_xgrammar(grammar_functor.cc
  "XGRAMMAR_DCHECK(body_expr.type == Grammar::Impl::GrammarExprType::kRegex);"
  "if (body_expr.type != Grammar::Impl::GrammarExprType::kRegex) continue;")

# A last state that had just been merged with a sibling was also merged with all other last states,
# which then could go on as the sibling does.
mend_xgrammar(fsm.cc "if (outgoing_count == 0) {"
  "if (outgoing_count == 0) {\n  if (union_find_set.Count(i)) continue;")

# engine/text/grammar/work_budget.cc makes allocations throw, but not while an Unbroken lives. A throw
# amid a log message ended the process, and one amid a change to the shared cache lost a slot.
mend_xgrammar(support/logging.h "#if XGRAMMAR_LOG_CUSTOMIZE\n" [[
#if XGRAMMAR_LOG_CUSTOMIZE
void CountUnbroken(int change);
struct Unbroken {
  Unbroken() { CountUnbroken(1); }
  ~Unbroken() { CountUnbroken(-1); }
};
]])
foreach(class LogFatal LogMessage)
  mend_xgrammar(support/logging.h "class ${class} {\n public:\n  ${class}(const std::string& file"
    "class ${class} {\n  Unbroken unbroken_;\n public:\n  ${class}(const std::string& file")
endforeach()
mend_xgrammar(grammar_functor.cc "// Check if we can add to the cache." "const Unbroken unbroken;")

# The shared cache weighed a mask by its tokens alone, often 4 bytes of an entry's 300. Charging
# more than the rest needs also keeps the entries few.
foreach(mask token_mask oldest_it->second new_it->second)
  mend_xgrammar(grammar_functor.cc "MemorySize(${mask})" "(MemorySize(${mask}) + 4096)")
endforeach()

# A mask from the shared cache kept room for every token after most had been sorted out of its
# lists. Grammars are weighed by the lists' lengths, so the kept ones outgrew their limit.
mend_xgrammar(grammar_compiler.cc "generated_cache.try_emplace(cache_state," [[
  generated_mask.accepted_indices.shrink_to_fit();
  generated_mask.rejected_indices.shrink_to_fit();
  generated_mask.uncertain_indices.shrink_to_fit();
  generated_cache.try_emplace(cache_state,]])
