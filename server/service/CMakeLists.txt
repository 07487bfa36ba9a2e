spillway_layer(USES server_batcher engine_text)
