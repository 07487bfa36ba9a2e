spillway_layer(USES engine_quantize)
