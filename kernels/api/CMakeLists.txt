spillway_layer(USES base)
target_compile_options(kernels_api PRIVATE -O3)
target_include_directories(kernels_api SYSTEM PRIVATE ${GGUF_GRIDS_INCLUDE})
