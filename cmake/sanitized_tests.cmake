# The target sanitized_tests links each unit test program again, with ASan and UBSan, for
# `scripts/sanitize.sh unit`. Only the layers are compiled a second time. The tests themselves,
# their fixtures and xgrammar keep the objects of the ordinary build.

# ASan catches a null pointer anyway, and the checks of null and vptr add code to every call.
set(sanitizers -fsanitize=address,undefined -fno-sanitize=null,vptr -fno-sanitize-recover=all)
set(sanitized_folder ${PROJECT_BINARY_DIR}/tests/sanitized)

# Unoptimized objects have very many sections, which gold links faster than the default linker.
include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=gold SPILLWAY_HAS_GOLD)

function(sources_to_sanitize layer result)
  get_target_property(folder ${layer} SOURCE_DIR)
  get_target_property(sources ${layer} SOURCES)
  if(layer STREQUAL kernels_cuda)
    # NVIDIA's driver does not start under ASan, so these programs are for the CPU alone.
    set(sources unavailable.cc installed_gpu.cc)
  endif()
  set(chosen "")
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${folder})
    # Every instruction set compiles the same kernels, so AVX2 stands for them all.
    if(source MATCHES "/kernels/cpu/targets/[^/]*$" AND NOT source MATCHES "/avx2[^/]*$")
      continue()
    endif()
    get_source_file_property(apart ${source} TARGET_DIRECTORY ${layer} SKIP_UNITY_BUILD_INCLUSION)
    if(apart)
      set_source_files_properties(${source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
    endif()
    list(APPEND chosen ${source})
  endforeach()
  set(${result} ${chosen} PARENT_SCOPE)
endfunction()

function(add_sanitized_layer layer)
  set(twin ${layer}_sanitized)
  sources_to_sanitize(${layer} sources)
  add_library(${twin} OBJECT EXCLUDE_FROM_ALL ${sources})
  foreach(property INCLUDE_DIRECTORIES COMPILE_DEFINITIONS COMPILE_OPTIONS)
    set_property(TARGET ${twin} PROPERTY ${property} $<TARGET_PROPERTY:${layer},${property}>)
  endforeach()
  # The linter and editors should see each source once.
  set_target_properties(${twin} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  # The ordinary build reports the warnings. -g1 is enough for the lines of a stack trace.
  target_compile_options(${twin} PRIVATE ${sanitizers} -w -g1 -UNDEBUG -D_GLIBCXX_ASSERTIONS)
  if(layer MATCHES "^kernels_")
    # The tests spend their time in these loops. Tracking scopes would keep their tiles in memory.
    target_compile_options(${twin} PRIVATE -O1 -fno-sanitize-address-use-after-scope)
  else()
    # The rest takes longer to compile than to run, and a call compiles faster than an inline check.
    target_compile_options(${twin} PRIVATE -O0 --param=asan-instrumentation-with-call-threshold=0)
  endif()
endfunction()

# Lists the sanitized objects of every layer that a program links, directly or not.
function(sanitized_objects program result)
  set(objects "")
  set(seen "")
  set(pending ${program})
  while(pending)
    list(POP_FRONT pending target)
    if(NOT TARGET ${target} OR target IN_LIST seen)
      continue()
    endif()
    list(APPEND seen ${target})
    get_property(uses TARGET ${target} PROPERTY LINK_LIBRARIES)
    list(APPEND pending ${uses})
    if(TARGET ${target}_sanitized)
      list(APPEND objects $<TARGET_OBJECTS:${target}_sanitized>)
    endif()
  endwhile()
  set(${result} ${objects} PARENT_SCOPE)
endfunction()

function(add_sanitized_test program)
  set(twin sanitized_${program})
  sanitized_objects(${program} objects)
  # The linker keeps the first copy of an inline function, so the sanitized objects lead. The
  # ordinary libraries follow, and supply only what is still undefined.
  add_executable(${twin} EXCLUDE_FROM_ALL ${objects} $<TARGET_OBJECTS:${program}>)
  get_target_property(uses ${program} LINK_LIBRARIES)
  target_link_libraries(${twin} PRIVATE ${uses})
  target_link_options(${twin} PRIVATE ${sanitizers} $<$<BOOL:${SPILLWAY_HAS_GOLD}>:-fuse-ld=gold>)
  set_target_properties(${twin} PROPERTIES
    LINKER_LANGUAGE CXX RUNTIME_OUTPUT_DIRECTORY ${sanitized_folder})
  add_dependencies(sanitized_tests ${twin})
endfunction()

string(REPLACE "/" "_" layers "${SPILLWAY_LAYERS}")
# Only the Python tests run this layer, and `scripts/sanitize.sh address` covers them.
list(REMOVE_ITEM layers server_grpc)
foreach(layer IN LISTS layers)
  add_sanitized_layer(${layer})
endforeach()

add_custom_target(sanitized_tests)
get_target_property(programs unit_tests MANUALLY_ADDED_DEPENDENCIES)
list(REMOVE_ITEM programs cuda_test)
foreach(program IN LISTS programs)
  add_sanitized_test(${program})
endforeach()
list(TRANSFORM programs PREPEND sanitized_)
list(JOIN programs "\n" lines)
file(WRITE ${sanitized_folder}/programs.txt "${lines}\n")
