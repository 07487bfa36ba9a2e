spillway_layer(USES server_http server_grpc)
