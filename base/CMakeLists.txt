spillway_layer(USES absl::function_ref absl::status absl::statusor absl::strings fmt::fmt
  nlohmann_json::nlohmann_json Threads::Threads)
