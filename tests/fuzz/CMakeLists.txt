# scripts/fuzz.sh builds this with Clang. Elsewhere it is declared only so that the linter reads it.
add_executable(fuzz_readers EXCLUDE_FROM_ALL fuzz_readers.cc input_folder.cc)
target_link_libraries(fuzz_readers PRIVATE engine_models engine_text)
target_link_options(fuzz_readers PRIVATE -fsanitize=fuzzer)
set_target_properties(fuzz_readers PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
