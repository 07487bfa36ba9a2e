if(SPILLWAY_HAS_CUDA)
  spillway_test_program(matmul_benchmark SOURCES matmul_benchmark.cc matmul_variants.cc
    USES kernels_cuda)
  target_include_directories(matmul_benchmark SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
endif()

spillway_test_program(delta_net_benchmark SOURCES delta_net_benchmark.cc USES kernels_cpu)
spillway_test_program(experts_benchmark SOURCES experts_benchmark.cc USES kernels_cpu)
spillway_test_program(replay_routing SOURCES replay_routing.cc replay_trace.cc USES engine_experts)
