spillway_test(USES toy_tokenizers)
