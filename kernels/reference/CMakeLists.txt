spillway_layer(USES kernels_api absl::strings)
