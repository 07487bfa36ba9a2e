spillway_test(USES engine_kv kernels_reference)
