cmake_minimum_required(VERSION 3.25)
project(turing VERSION 0.1.0 LANGUAGES CXX)

option(TURING_TESTS "Build the tests" OFF)
option(TURING_CUDA "Build the CUDA kernels when nvcc is found" ON)
option(TURING_WERROR "Treat warnings as errors" OFF)
set(TURING_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined or thread")

include(cmake/toolchain.cmake)
include(cmake/targets.cmake)
include(cmake/kernels.cmake)
include(cmake/cuda.cmake)

# The Python wheel holds only the stem, which needs no library.
if(SKBUILD)
  add_subdirectory(src/stem)
  add_subdirectory(python)
  return()
endif()

find_package(PkgConfig REQUIRED)

# A folder may include only those before it.
foreach(folder base formats compute stem memory models text image engine fit convert hub runtime server cli)
  add_subdirectory(src/${folder})
endforeach()

if(TURING_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
