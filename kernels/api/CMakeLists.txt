spillway_layer(USES absl::status absl::statusor fmt::fmt Threads::Threads)
target_compile_options(kernels_api PRIVATE -O3)
