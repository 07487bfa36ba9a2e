spillway_test(USES server_http)
target_sources(service_test PRIVATE ../text/toy_tokenizers.cc)
