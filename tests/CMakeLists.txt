find_package(GTest REQUIRED)
include(GoogleTest)

add_custom_target(unit_tests)
file(GLOB_RECURSE suites CONFIGURE_DEPENDS unit/CMakeLists.txt tools/CMakeLists.txt)
foreach(suite IN LISTS suites)
  get_filename_component(folder ${suite} DIRECTORY)
  add_subdirectory(${folder})
endforeach()

include(${PROJECT_SOURCE_DIR}/cmake/sanitized_tests.cmake)
