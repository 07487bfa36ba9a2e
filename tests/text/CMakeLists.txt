spillway_test(USES engine_text)

# The reference tests compare with `tokenizers` and Jinja2 through this program.
add_executable(text_probe probe/text_probe.cc)
target_link_libraries(text_probe PRIVATE engine_text)
target_compile_options(text_probe PRIVATE -O1)
set_target_properties(text_probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
