foreach(isa ${TURING_ISAS})
  turing_kernels(${isa} ${isa} kernels/kernels.cpp ${TURING_FLAGS_${isa}})
  list(APPEND kernel_sets turing_${isa})
  turing_kernels(recurrence_${isa} ${isa} kernels/recurrence.cpp ${TURING_FLAGS_${isa}})
  list(APPEND kernel_sets turing_recurrence_${isa})
endforeach()

turing_library(cpu PUBLIC turing_compute PRIVATE ${kernel_sets})
target_compile_options(turing_cpu PRIVATE -O3)
