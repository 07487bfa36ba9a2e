spillway_test(USES base)
