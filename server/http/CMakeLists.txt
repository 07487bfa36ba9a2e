find_package(Boost 1.81 CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)

spillway_layer(USES server_api)
spillway_embed_page(server_http ${CMAKE_CURRENT_SOURCE_DIR}/page/web)
target_link_libraries(server_http PRIVATE Boost::headers OpenSSL::SSL)
target_compile_definitions(server_http PRIVATE BOOST_ASIO_NO_DEPRECATED)
