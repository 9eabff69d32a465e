cmake_minimum_required(VERSION 3.25)
project(turing VERSION 0.1.0 LANGUAGES CXX)

option(TURING_TESTS "Build the tests" OFF)
option(TURING_CUDA "Build the CUDA kernels when nvcc is found" ON)
option(TURING_JOIN_SOURCES "Compile several files as one unit" ON)
option(TURING_WERROR "Treat warnings as errors" OFF)
set(TURING_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined or thread")

include(cmake/toolchain.cmake)
include(cmake/targets.cmake)
include(cmake/kernels.cmake)
include(cmake/cuda.cmake)
include(cmake/libraries.cmake)

# LumenBridge needs only the stem, and the stem no library.
if(NOT TURING_BUILDS_ENGINE)
  add_subdirectory(src/stem)
  add_subdirectory(python)
  return()
endif()

# A folder may include only those before it.
foreach(folder base formats compute stem memory models adapters text image engine fit convert hub runtime server cli)
  add_subdirectory(src/${folder})
endforeach()

include(cmake/install.cmake)

if(SKBUILD)
  add_subdirectory(python)
elseif(TURING_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
  add_subdirectory(examples EXCLUDE_FROM_ALL)  # for the linter; a test builds it as a user does
endif()
