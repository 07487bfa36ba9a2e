find_package(CLI11 REQUIRED)
find_package(CURL REQUIRED)
pkg_check_modules(LIBEDIT REQUIRED IMPORTED_TARGET libedit)

file(GLOB program_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
  main.cc parsing/*.cc)
spillway_layer(
  USES server_http server_grpc server_cli_bench_random engine_hub kernels_cuda CURL::libcurl
    PkgConfig::LIBEDIT
  EXCLUDE ${program_sources})

add_executable(spillway ${program_sources})
target_link_libraries(spillway PRIVATE server_cli CLI11::CLI11)
target_compile_definitions(spillway PRIVATE SPILLWAY_VERSION="${PROJECT_VERSION}")

# Nothing here is hot, and CLI11 and the JSON library are slow to optimize.
target_compile_options(server_cli PRIVATE -O1)
target_compile_options(spillway PRIVATE -O0)
