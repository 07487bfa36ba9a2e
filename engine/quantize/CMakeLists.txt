spillway_layer(
  USES engine_models engine_runtime engine_text kernels_cpu nlohmann_json::nlohmann_json Threads::Threads)
# Lets the quantizer's marked loops reorder their sums, and its clamps become min and max.
set_property(TARGET engine_quantize APPEND PROPERTY COMPILE_OPTIONS
  -fopenmp-simd -fno-trapping-math)
target_compile_definitions(engine_quantize PRIVATE SPILLWAY_VERSION="${PROJECT_VERSION}")
# The packing loops need the vectorizer.
set_source_files_properties(output/packing.cc output/hqq_packing.cc PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
