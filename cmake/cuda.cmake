# Sets SPILLWAY_HAS_CUDA, and enables the language where a compiler is found.
set(SPILLWAY_HAS_CUDA OFF)
if(SPILLWAY_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    if(NOT CMAKE_CUDA_ARCHITECTURES)
      # sm_80 code runs on every 8.x card, and newer cards compile the sm_90 PTX.
      set(CMAKE_CUDA_ARCHITECTURES "75-real;80-real;90")
    endif()
    set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
    enable_language(CUDA)
    set(CMAKE_CUDA_STANDARD 20)
    # Debian 12's CMake 3.25.1 is one patch short of knowing this flag of nvcc.
    set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
    set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
    set(SPILLWAY_HAS_CUDA ON)
  endif()
endif()
