spillway_layer(USES engine_formats)
