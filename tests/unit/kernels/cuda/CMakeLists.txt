if(SPILLWAY_HAS_CUDA)
  spillway_test(USES kernels_cuda)
  target_include_directories(cuda_test SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
endif()
