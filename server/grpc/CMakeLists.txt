add_subdirectory(${PROJECT_SOURCE_DIR}/proto ${PROJECT_BINARY_DIR}/proto)
find_library(GRPC_REFLECTION grpc++_reflection REQUIRED)

spillway_layer(USES server_api)
target_link_libraries(server_grpc PRIVATE spillway_proto ${GRPC_REFLECTION})
target_compile_definitions(server_grpc PRIVATE SPILLWAY_VERSION="${PROJECT_VERSION}")
