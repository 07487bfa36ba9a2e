spillway_test(USES device_fixtures)
