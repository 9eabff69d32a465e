add_library(turing_cuda_loader STATIC cuda_backend.cpp)
target_link_libraries(turing_cuda_loader PUBLIC turing_compute PRIVATE turing_cpu ${CMAKE_DL_LIBS})

if(NOT TURING_BUILDS_CUDA)
  return()
endif()
file(GLOB sources CONFIGURE_DEPENDS *.cpp kernels/*.cu)
list(FILTER sources EXCLUDE REGEX "/cuda_backend.cpp$")
add_library(turing_cuda MODULE ${sources})
turing_join_sources(turing_cuda)
target_include_directories(turing_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_link_libraries(turing_cuda PRIVATE turing_compute)
target_link_options(turing_cuda PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)

if(TURING_WERROR)
  list(FILTER sources INCLUDE REGEX "\\.cu$")
  set_property(SOURCE ${sources} APPEND PROPERTY COMPILE_OPTIONS -Xptxas=--warn-on-spills)
endif()
# They must round as the processor does.
set_property(SOURCE kernels/close_pages.cu kernels/sampling.cu kernels/transcoding.cu
  APPEND PROPERTY COMPILE_OPTIONS --fmad=false)
add_dependencies(turing_cuda_loader turing_cuda)
