# Fixtures that several test programs share.
function(spillway_fixtures name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES" ${ARGN})
  add_library(${name} STATIC ${ARG_SOURCES})
  target_link_libraries(${name} PUBLIC ${ARG_USES} GTest::gmock)
  target_compile_options(${name} PRIVATE -O1)
endfunction()

spillway_fixtures(checkpoint_fixtures
  SOURCES checkpoint_fixtures.cc import_module.cc naive_packer.cc USES engine_models)
spillway_fixtures(device_fixtures
  SOURCES device_harness.cc device_test.cc random_blocks.cc USES kernels_cpu kernels_cuda)
spillway_fixtures(toy_tokenizers SOURCES toy_tokenizers.cc USES engine_text)
