if(NOT SPILLWAY_HAS_CUDA)
  add_library(kernels_cuda STATIC unavailable.cc installed_gpu.cc)
  target_link_libraries(kernels_cuda PUBLIC kernels_api)
  return()
endif()

set(hopper_files matmul/hopper/sm90_matmul.cu)
spillway_layer(USES kernels_api kernels_reference ${CMAKE_DL_LIBS}
  EXCLUDE unavailable.cc ${hopper_files})
target_include_directories(kernels_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
spillway_cuda_unit(kernels_cuda attention attention)
spillway_cuda_unit(kernels_cuda small_kernels delta_net experts small_ops solver)

# Hopper's own instructions need a target that no other card runs. Built for any other, these
# kernels are empty.
add_library(hopper_kernels OBJECT ${hopper_files})
target_link_libraries(hopper_kernels PRIVATE kernels_api)
set_target_properties(hopper_kernels PROPERTIES UNITY_BUILD OFF)
if(SPILLWAY_TESTS OR CMAKE_CUDA_ARCHITECTURES MATCHES "90|all|native")
  set_target_properties(hopper_kernels PROPERTIES CUDA_ARCHITECTURES 90a-real)
endif()
target_sources(kernels_cuda PRIVATE $<TARGET_OBJECTS:hopper_kernels>)

foreach(target kernels_cuda hopper_kernels)
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>")
endforeach()
