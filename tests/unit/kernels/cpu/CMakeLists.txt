spillway_test(USES kernels_cpu)
