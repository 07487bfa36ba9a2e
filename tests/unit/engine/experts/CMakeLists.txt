spillway_test(USES engine_experts)
