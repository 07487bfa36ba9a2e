spillway_test(USES engine_quantize)
