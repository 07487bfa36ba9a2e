spillway_layer(USES engine_layers engine_text)
