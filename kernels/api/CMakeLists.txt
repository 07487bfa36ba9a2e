spillway_layer(USES base)
target_compile_options(kernels_api PRIVATE -O3)
