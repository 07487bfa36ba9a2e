spillway_layer(USES engine_models)
