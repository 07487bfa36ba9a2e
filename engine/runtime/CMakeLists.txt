spillway_layer(USES engine_kv engine_models)
