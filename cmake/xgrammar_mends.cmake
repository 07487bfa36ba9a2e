# Changes to the unpacked xgrammar. Most are where it admits text that it should not.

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

# A string with a length limit could hold raw control characters.
mend_xgrammar(json_schema_converter.cc [[{'\r', '\r'}, {'\n', '\n'}}, true);]]
  "{0, 0x1f}}, true);")

# A schema's pattern was first tried with its counts unrolled, which can take seconds. If that
# failed, or if it needed a quote, it fell back on rules that know nothing of JSON.
mend_xgrammar(json_schema_converter.cc "if (can_use_fsm) {" [[
  if (json_string && regex.find_first_of("{|") != std::string::npos) {
    return builder_.AddRegex(regex, true);
  }
  if (can_use_fsm) {]])
mend_xgrammar(json_schema_converter.cc "// Keep regex conversion independent." [[
  if (json_string) {
    XGRAMMAR_LOG(FATAL) << "a pattern is malformed, or needs a character that JSON escapes";
  }
  //]])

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

# engine/grammar/work_budget.cc makes allocations throw, but not while an Unbroken lives. A throw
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
