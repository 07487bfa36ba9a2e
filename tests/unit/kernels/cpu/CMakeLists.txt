spillway_test(USES kernels_cpu)
add_subdirectory(benchmark)
