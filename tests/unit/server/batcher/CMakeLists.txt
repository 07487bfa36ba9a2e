spillway_test(USES server_batcher)
