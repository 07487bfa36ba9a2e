spillway_layer(USES kernels_api nlohmann_json::nlohmann_json)
