# The grids of GGUF's IQ types are part of the format, but not of its files. This takes them from the
# `gguf` package on PyPI, and writes them to gguf_grids.h in the folder GGUF_GRIDS_INCLUDE.

set(gguf_release gguf-0.19.0)
set(gguf_sha256 70bcd10edfe697fb2dad6e40af2234b9d8ece9a41a99761405121ebda1c3c1cd)
set(gguf_url "https://files.pythonhosted.org/packages/b3/bb/\
d71d6da82763528c2c2ed6b59a9d6142c6595545a4c448e2085d155e88c2/${gguf_release}-py3-none-any.whl")
set(GGUF_GRIDS_INCLUDE ${PROJECT_BINARY_DIR}/_deps/${gguf_release})

function(write_gguf_grids folder)
  fetch_archive(${gguf_url} ${gguf_sha256} GGUF_ARCHIVE ${folder})
  file(COPY_FILE ${folder}/${gguf_release}.dist-info/licenses/LICENSE ${SPILLWAY_NOTICES}/gguf)
  file(READ ${folder}/gguf/quants.py source)
  set(header "#pragma once\nnamespace spillway::gguf_grids {\n")
  foreach(type IQ1_S IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S)
    string(FIND "${source}" "class ${type}(" start)
    string(SUBSTRING "${source}" ${start} -1 rest)
    string(REGEX MATCH "grid_hex = \\(([^)]*)\\)" _ "${rest}")
    string(REPLACE " b\"" " \"" digits "${CMAKE_MATCH_1}")
    string(APPEND header "inline constexpr char k${type}[] = ${digits};\n")
  endforeach()
  file(WRITE ${folder}/gguf_grids.h "${header}}\n")
endfunction()

if(NOT EXISTS ${GGUF_GRIDS_INCLUDE}/gguf_grids.h)
  write_gguf_grids(${GGUF_GRIDS_INCLUDE})
endif()
