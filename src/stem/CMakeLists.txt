# It takes only headers from the folders above, so that the Python wheel builds it with nothing but a compiler.
foreach(isa ${TURING_ISAS})
  turing_kernels(stem_${isa} ${isa} kernels/kernels.cpp ${TURING_FLAGS_${isa}})
  list(APPEND kernel_sets turing_stem_${isa})
endforeach()

turing_library(stem PRIVATE ${kernel_sets})

if(TURING_BUILDS_CUDA)
  add_library(turing_stem_cuda STATIC EXCLUDE_FROM_ALL cuda/embed.cu)
  target_include_directories(turing_stem_cuda PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(turing_stem_cuda INTERFACE TURING_STEM_CUDA)
  # Without contraction, long and short strips round alike.
  target_compile_options(turing_stem_cuda PRIVATE --fmad=false $<$<BOOL:${TURING_WERROR}>:-Xptxas=--warn-on-spills>)
endif()
