# Compiles the page's files into a target, together with the system's copy of marked, its Markdown
# lexer.

find_file(MARKED_JS marked.min.js PATHS /usr/share/javascript/marked)
if(NOT MARKED_JS)
  message(FATAL_ERROR "Cannot find marked.min.js. Install libjs-marked, or give the path of "
    "marked 4's copy with -DMARKED_JS=FILE.")
endif()
find_file(MARKED_LICENSE copyright PATHS /usr/share/doc/libjs-marked NO_DEFAULT_PATH)
if(MARKED_LICENSE)
  file(COPY_FILE ${MARKED_LICENSE} ${SPILLWAY_NOTICES}/marked ONLY_IF_DIFFERENT)
endif()

function(spillway_embed_page target folder)
  file(GLOB files CONFIGURE_DEPENDS ${folder}/*.html ${folder}/*.css ${folder}/*.js ${folder}/*.svg)
  list(APPEND files ${MARKED_JS})
  set(script ${PROJECT_SOURCE_DIR}/cmake/embed_files.cmake)
  # The linters leave _deps alone.
  set(source ${PROJECT_BINARY_DIR}/_deps/embedded_files.cc)
  add_custom_command(OUTPUT ${source} DEPENDS ${files} ${script} VERBATIM
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=${source} "-DFILES=${files}" -P ${script})
  set_source_files_properties(${source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_sources(${target} PRIVATE ${source})
endfunction()
