find_package(CURL 7.85 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

spillway_layer(USES engine_checkpoint absl::function_ref absl::strings nlohmann_json::nlohmann_json CURL::libcurl
  OpenSSL::Crypto)
target_compile_definitions(engine_hub PRIVATE SPILLWAY_HUB_CLIENT_VERSION="${PROJECT_VERSION}")
# Downloads wait for the network, and OpenSSL does the hashing.
target_compile_options(engine_hub PRIVATE -O1)
