turing_library(compute FOLDERS reference sampling PUBLIC turing_formats)
# Vectors pass only between inlined functions, so their calling convention does not matter.
set_source_files_properties(sampling/logits.cpp PROPERTIES COMPILE_OPTIONS -Wno-psabi)
add_subdirectory(cuda)
add_subdirectory(cpu)
