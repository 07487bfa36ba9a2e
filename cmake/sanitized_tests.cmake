# GCC's ASan and UBSan, set up so that the unit tests build and run within minutes.
# `scripts/sanitize.sh unit` passes this file as CMAKE_PROJECT_INCLUDE.

# ASan catches a null pointer anyway, and the checks of null and vptr add code to every call.
set(sanitizers -fsanitize=address,undefined -fno-sanitize=null,vptr -fno-sanitize-recover=all)
add_link_options(${sanitizers})

# Unoptimized objects have very many sections, which gold links faster than the default linker.
include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=gold SPILLWAY_HAS_GOLD)
if(SPILLWAY_HAS_GOLD)
  add_link_options(-fuse-ld=gold)
endif()

function(sanitize_target target)
  if(target STREQUAL xgrammar)
    # It is not ours, and it must run at speed, since grammars have time limits.
    target_compile_options(${target} PRIVATE -O1)
    return()
  endif()
  # The ordinary build reports the warnings. -g1 is enough for the lines of a stack trace.
  target_compile_options(${target} PRIVATE ${sanitizers} -w -g1 -D_GLIBCXX_ASSERTIONS)
  if(target MATCHES "^kernels_")
    # The tests spend their time in these loops. Tracking scopes would keep their tiles in memory.
    target_compile_options(${target} PRIVATE -O1 -fno-sanitize-address-use-after-scope)
  else()
    # The rest takes longer to compile than to run, and a call compiles faster than an inline check.
    target_compile_options(${target} PRIVATE -O0 --param=asan-instrumentation-with-call-threshold=0)
  endif()
endfunction()

function(sanitize_folder folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    if(NOT type MATCHES "^(UTILITY|INTERFACE_LIBRARY)$")
      sanitize_target(${target})
    endif()
  endforeach()
  get_directory_property(subfolders DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(subfolder IN LISTS subfolders)
    sanitize_folder(${subfolder})
  endforeach()
endfunction()

# The options are added last, so that they override the -O level that a target sets for itself.
cmake_language(DEFER CALL sanitize_folder ${PROJECT_SOURCE_DIR})
