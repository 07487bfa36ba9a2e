spillway_test(USES engine_hub)
