# Its CMake package would also demand the libraries of the parts that are not used.
pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET GLOBAL prometheus-cpp-core)

spillway_layer(USES server_batcher engine_models engine_text engine_text_grammar absl::cord absl::strings
  nlohmann_json::nlohmann_json PkgConfig::PROMETHEUS spdlog::spdlog)
