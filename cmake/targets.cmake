# Lists the sources under the current folder, except in subfolders that are targets of their own.
function(spillway_sources result)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc *.cu)
  file(GLOB_RECURSE others RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)
  foreach(other IN LISTS others)
    get_filename_component(folder ${other} DIRECTORY)
    list(FILTER sources EXCLUDE REGEX "^${folder}/")
  endforeach()
  set(${result} ${sources} PARENT_SCOPE)
endfunction()

# Makes the current folder a static library named after its path: kernels/api is kernels_api.
function(spillway_layer)
  cmake_parse_arguments(ARG "" "" "USES;EXCLUDE" ${ARGN})
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  string(REPLACE "/" "_" name ${folder})
  spillway_sources(sources)
  if(ARG_EXCLUDE)
    list(REMOVE_ITEM sources ${ARG_EXCLUDE})
  endif()
  set(kernel_files ${sources})
  list(FILTER kernel_files INCLUDE REGEX "[.]cu$")
  if(kernel_files)
    # The large ones compile faster side by side. spillway_cuda_unit joins the small ones.
    set_source_files_properties(${kernel_files} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  endif()
  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PUBLIC ${ARG_USES})
endfunction()

# spillway_cuda_unit(LAYER NAME FOLDER...): in a unity build, compiles the folders' .cu files as one
# translation unit, because CUDA's headers take longer than a small kernel does.
function(spillway_cuda_unit layer name)
  if(NOT CMAKE_UNITY_BUILD)
    return()
  endif()
  list(TRANSFORM ARGN APPEND /*.cu OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE files ${patterns})
  set_source_files_properties(${files} PROPERTIES HEADER_FILE_ONLY ON)
  list(TRANSFORM files REPLACE ".+" "#include \"\\0\"\n")
  list(JOIN files "" includes)
  set(unit ${CMAKE_CURRENT_BINARY_DIR}/${name}_unit.cu)
  file(CONFIGURE OUTPUT ${unit} CONTENT "${includes}" @ONLY)
  set_source_files_properties(${unit} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_sources(${layer} PRIVATE ${unit})
endfunction()

# spillway_test_program(NAME SOURCES FILE... USES TARGET...): a program in build/tests.
function(spillway_test_program name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE ${ARG_USES})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endfunction()

# Makes the current folder one GoogleTest program: tests/unit/engine/text is text_test. The target
# unit_tests builds them all.
function(spillway_test)
  cmake_parse_arguments(ARG "" "" "USES" ${ARGN})
  get_filename_component(folder ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  spillway_sources(sources)
  spillway_test_program(${folder}_test SOURCES ${sources}
    USES ${ARG_USES} GTest::gmock GTest::gtest_main)
  # Tests spend longer compiling than running.
  target_compile_options(${folder}_test PRIVATE -O1)
  gtest_discover_tests(${folder}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
  add_dependencies(unit_tests ${folder}_test)
endfunction()
