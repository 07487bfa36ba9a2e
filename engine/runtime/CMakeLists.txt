spillway_layer(USES engine_layers)
