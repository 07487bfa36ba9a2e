cmake_minimum_required(VERSION 3.25)
project(spillway VERSION 0.1.0 LANGUAGES C CXX)

option(SPILLWAY_TESTS "Build the tests and benchmarks" ON)
option(SPILLWAY_WERROR "Treat compiler warnings as errors" OFF)
option(SPILLWAY_CUDA "Build the CUDA back end where a CUDA compiler is found" ON)

include(cmake/compiler.cmake)
include(cmake/cuda.cmake)
include(cmake/dependencies.cmake)
include(cmake/fetch.cmake)
include(cmake/gguf_grids.cmake)
include(cmake/xgrammar.cmake)
include(cmake/page.cmake)
include(cmake/targets.cmake)

# The layers, lowest first. Each may use only those before it.
set(SPILLWAY_LAYERS
  base
  kernels/api
  kernels/reference
  kernels/cpu
  kernels/cuda
  engine/memory
  engine/checkpoint
  engine/hub
  engine/formats
  engine/weights
  engine/text
  engine/text/grammar
  engine/kv
  engine/experts
  engine/layers
  engine/models
  engine/runtime
  engine/quantize
  server/batcher
  server/service
  server/api
  server/http
  server/grpc
  server/cli/bench/random
  server/cli
)
foreach(layer IN LISTS SPILLWAY_LAYERS)
  add_subdirectory(${layer})
endforeach()

include(cmake/install.cmake)

if(SPILLWAY_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
