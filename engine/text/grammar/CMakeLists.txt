pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

spillway_layer(USES engine_text)
target_link_libraries(engine_text_grammar PRIVATE
  xgrammar absl::flat_hash_map absl::flat_hash_set PkgConfig::UTF8PROC)
# The hot code is in xgrammar. This layer mostly handles JSON, which is slow to optimize.
target_compile_options(engine_text_grammar PRIVATE -O1)
# Sends the program's `operator new` and sized `operator delete` through work_budget.cc.
target_link_options(engine_text_grammar INTERFACE LINKER:--wrap=_Znwm,--wrap=_ZdlPvm)
