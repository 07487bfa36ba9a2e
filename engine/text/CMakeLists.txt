pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8>=10.40)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

spillway_layer(USES engine_checkpoint nlohmann_json::nlohmann_json)
target_link_libraries(engine_text PRIVATE
  absl::flat_hash_map absl::function_ref absl::strings PkgConfig::PCRE2 PkgConfig::UTF8PROC)
target_compile_definitions(engine_text PRIVATE PCRE2_CODE_UNIT_WIDTH=8)
