spillway_test(USES server_cli)
