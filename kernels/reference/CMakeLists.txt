spillway_layer(USES kernels_api)
