# Links `target` with the table NAME_kernels, and the tables that it points to. Other arguments are flags.
function(turing_cpu_kernels target name isa)
  set(folder ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/kernels)
  turing_kernels(${name} ${isa} ${folder}/kernels.cpp ${ARGN}
    -DTURING_LATENT_KERNELS=latent_${name}_kernels -DTURING_RECURRENCE_KERNELS=recurrence_${name}_kernels
    -DTURING_PRUNING_KERNELS=pruning_${name}_kernels)
  turing_kernels(latent_${name} ${isa} ${folder}/latent.cpp ${ARGN})
  turing_kernels(pruning_${name} ${isa} ${folder}/pruning.cpp ${ARGN})
  turing_kernels(recurrence_${name} ${isa} ${folder}/recurrence.cpp ${ARGN})
  target_link_libraries(${target} PRIVATE turing_${name} turing_latent_${name} turing_pruning_${name} turing_recurrence_${name})
endfunction()

turing_library(cpu PUBLIC turing_compute)
target_compile_options(turing_cpu PRIVATE -O3)
foreach(isa ${TURING_ISAS})
  turing_cpu_kernels(turing_cpu ${isa} ${isa} ${TURING_FLAGS_${isa}})
endforeach()
