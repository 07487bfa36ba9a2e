spillway_layer(USES engine_checkpoint)
# The repacking loops need the vectorizer.
target_compile_options(engine_formats PRIVATE $<$<CONFIG:Release>:-O3>)
