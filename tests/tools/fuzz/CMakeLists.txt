# scripts/fuzz.sh builds these with Clang. Elsewhere they are declared only so that the linter reads
# them.
function(spillway_fuzzer name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES" ${ARGN})
  add_executable(${name} EXCLUDE_FROM_ALL ${name}.cc ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE ${ARG_USES})
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endfunction()

spillway_fuzzer(fuzz_readers USES engine_models toy_tokenizers)
spillway_fuzzer(fuzz_gguf USES engine_models)
spillway_fuzzer(fuzz_templates USES engine_text)
spillway_fuzzer(fuzz_replies SOURCES ../../unit/engine/text/reply_outline.cc USES engine_text)
spillway_fuzzer(fuzz_requests USES server_http toy_tokenizers)

# The fuzzers link these but never run them, and instrumenting them takes many minutes.
if(CMAKE_BUILD_TYPE STREQUAL "Fuzz")
  target_compile_options(kernels_cpu PRIVATE -O0 -fno-sanitize=all)
endif()
