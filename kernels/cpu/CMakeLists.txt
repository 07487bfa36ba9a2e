spillway_layer(USES kernels_api kernels_reference)
target_compile_options(kernels_cpu PRIVATE -O3)

# Each target compiles the same kernels for its own instruction set.
file(GLOB targets targets/*.cc)
set_source_files_properties(${targets} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
