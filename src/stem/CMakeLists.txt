# It takes only headers from the folders above, so that the Python wheel builds it with nothing but a compiler.
foreach(isa ${TURING_ISAS})
  turing_kernels(stem_${isa} ${isa} kernels/kernels.cpp ${TURING_FLAGS_${isa}})
  list(APPEND kernel_sets turing_stem_${isa})
endforeach()

turing_library(stem PRIVATE ${kernel_sets})
