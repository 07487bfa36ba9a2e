if(NOT SPILLWAY_HAS_CUDA)
  add_library(kernels_cuda STATIC unavailable.cc installed_gpu.cc)
  target_link_libraries(kernels_cuda PUBLIC kernels_api)
  return()
endif()

spillway_layer(USES kernels_api ${CMAKE_DL_LIBS} EXCLUDE unavailable.cc)
target_include_directories(kernels_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_compile_options(kernels_cuda PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-lineinfo>")
