spillway_test(USES server_http toy_tokenizers)
