spillway_layer(USES server_service)
