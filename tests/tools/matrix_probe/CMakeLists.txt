# The parity tests compare with the `gguf` package and PyTorch through this program.
spillway_test_program(matrix_probe SOURCES matrix_probe.cc USES engine_formats)
target_compile_options(matrix_probe PRIVATE -O0)
