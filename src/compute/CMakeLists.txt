turing_library(compute FOLDERS reference sampling PUBLIC turing_formats)
# Vectors pass only between inlined functions, so their calling convention does not matter.
set_source_files_properties(sampling/logits.cpp PROPERTIES COMPILE_OPTIONS -Wno-psabi)
# Its loops over a page's tokens must be vectorised.
set_source_files_properties(page_codes.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
add_subdirectory(cuda)
add_subdirectory(cpu)
