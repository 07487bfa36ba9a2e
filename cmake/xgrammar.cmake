# Makes the static library `xgrammar` from the C++ core in its PyPI source package, with the patches
# in xgrammar_patches/ applied in the order of their names. A patch is the output of `diff -U1`
# under a paragraph that gives its reason.

set(xgrammar_release xgrammar-0.2.9)
set(xgrammar_sha256 87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90)
set(xgrammar_url "https://files.pythonhosted.org/packages/3a/2f/\
5bf8e8fa6619cff534932f79b0abc81a417d354bc5093252c1a6081d0a93/${xgrammar_release}.tar.gz")
set(xgrammar_root ${PROJECT_BINARY_DIR}/_deps/${xgrammar_release})
file(GLOB xgrammar_patches CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/xgrammar_patches/*.patch)

# This uses `patch`, because `git apply` silently skips files when it runs inside another checkout.
function(patch_xgrammar)
  find_program(PATCH_PROGRAM patch)
  if(NOT PATCH_PROGRAM)
    message(FATAL_ERROR "Cannot find the program `patch`; install the package of that name.")
  endif()
  foreach(patch IN LISTS xgrammar_patches)
    execute_process(
      COMMAND ${PATCH_PROGRAM} --strip=1 --fuzz=0 --force --no-backup-if-mismatch --input=${patch}
      WORKING_DIRECTORY ${xgrammar_root}
      RESULT_VARIABLE failure OUTPUT_VARIABLE output ERROR_VARIABLE output)
    if(failure)
      message(FATAL_ERROR "${patch} does not apply to ${xgrammar_release}:\n${output}")
    endif()
  endforeach()
endfunction()

function(unpack_xgrammar stamp)
  file(REMOVE_RECURSE ${xgrammar_root})
  fetch_archive(${xgrammar_url} ${xgrammar_sha256} XGRAMMAR_ARCHIVE ${PROJECT_BINARY_DIR}/_deps)
  patch_xgrammar()

  file(READ ${xgrammar_root}/NOTICE notice)
  file(READ ${xgrammar_root}/LICENSE license)
  file(WRITE ${SPILLWAY_NOTICES}/xgrammar "${notice}\n${license}")
  file(COPY_FILE ${xgrammar_root}/3rdparty/dlpack/LICENSE ${SPILLWAY_NOTICES}/dlpack)
  # picojson's licence is the first comment in its header.
  file(READ ${xgrammar_root}/3rdparty/picojson/picojson.h header)
  string(FIND "${header}" "#pragma once" end)
  string(SUBSTRING "${header}" 0 ${end} terms)
  file(WRITE ${SPILLWAY_NOTICES}/picojson "${terms}")
  file(TOUCH ${stamp})
endfunction()

# The stamp is named after the patches' contents, so a change to any of them unpacks xgrammar again.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${xgrammar_patches})
set(xgrammar_patches_hash "")
foreach(patch IN LISTS xgrammar_patches)
  file(READ ${patch} contents)
  string(SHA256 xgrammar_patches_hash "${xgrammar_patches_hash}${contents}")
endforeach()
set(xgrammar_stamp ${xgrammar_root}/.unpacked-${xgrammar_patches_hash})
if(NOT EXISTS ${xgrammar_stamp})
  unpack_xgrammar(${xgrammar_stamp})
endif()

# xgrammar_unit(NAME OPTIONS FILE...): one translation unit, since the files share heavy headers.
function(xgrammar_unit name options)
  list(TRANSFORM ARGN REPLACE ".+" "#include \"cpp/\\0.cc\"\n")
  list(JOIN ARGN "" includes)
  set(unit ${xgrammar_root}/${name}_unit.cc)
  file(CONFIGURE OUTPUT ${unit} CONTENT "${includes}")
  set_source_files_properties(${unit} PROPERTIES COMPILE_OPTIONS "${options}")
  target_sources(xgrammar PRIVATE ${unit})
endfunction()

add_library(xgrammar STATIC)
# This code runs for each token of the vocabulary, so it is fully optimized.
xgrammar_unit(matching ""
  compiled_grammar earley_parser grammar_compiler grammar_matcher tokenizer_info
  support/recursion_guard)
# This code runs once for a grammar. Clang compiles it only as C++17. The converters of Lark,
# JSON Schemas and structural tags are left out.
xgrammar_unit(converting "-O1;$<$<CXX_COMPILER_ID:Clang>:-std=c++17>"
  fsm fsm_builder grammar grammar_builder grammar_functor grammar_parser grammar_printer
  regex_converter suffix_automata testing)

set_target_properties(xgrammar PROPERTIES UNITY_BUILD OFF)
target_compile_options(xgrammar PRIVATE -w -fsized-deallocation)
# engine/text/grammar supplies the logging.
target_compile_definitions(xgrammar PRIVATE XGRAMMAR_LOG_CUSTOMIZE=1)
target_include_directories(xgrammar SYSTEM
  PUBLIC ${xgrammar_root}/include ${xgrammar_root}/3rdparty/dlpack/include
  PRIVATE ${xgrammar_root}/3rdparty/picojson)
