spillway_test(USES engine_grammar)
target_sources(grammar_test PRIVATE ../text/toy_tokenizers.cc)
target_link_libraries(grammar_test PRIVATE xgrammar)
