spillway_layer(USES engine_memory)
