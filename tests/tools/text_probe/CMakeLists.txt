# The parity tests compare with `tokenizers` and Jinja2 through this program.
spillway_test_program(text_probe SOURCES text_probe.cc USES engine_text)
target_compile_options(text_probe PRIVATE -O1)
