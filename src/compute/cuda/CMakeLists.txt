add_library(turing_cuda_loader STATIC cuda_backend.cpp)
target_link_libraries(turing_cuda_loader PUBLIC turing_compute PRIVATE turing_cpu ${CMAKE_DL_LIBS})

if(NOT TURING_BUILDS_CUDA)
  return()
endif()
file(GLOB sources CONFIGURE_DEPENDS *.cpp kernels/*.cu)
list(FILTER sources EXCLUDE REGEX "/cuda_backend.cpp$")
add_library(turing_cuda MODULE ${sources})
target_include_directories(turing_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_link_libraries(turing_cuda PRIVATE turing_compute)
target_link_options(turing_cuda PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)

if(TURING_WERROR)
  # Prompts with heads of 256 spill two registers on some GPUs; a test holds that file to just those.
  list(FILTER sources INCLUDE REGEX "\\.cu$")
  list(FILTER sources EXCLUDE REGEX "/run_attention\\.cu$")
  set_property(SOURCE ${sources} APPEND PROPERTY COMPILE_OPTIONS -Xptxas=--warn-on-spills)
endif()
# It must round as the processor does.
set_property(SOURCE kernels/sampling.cu APPEND PROPERTY COMPILE_OPTIONS --fmad=false)
add_dependencies(turing_cuda_loader turing_cuda)
