turing_library(engine FOLDERS sampling scheduling PUBLIC turing_memory turing_models turing_grammar turing_reply)
# Vectors pass only between inlined functions, so their calling convention does not matter.
set_source_files_properties(sampling/logits.cpp PROPERTIES COMPILE_OPTIONS -Wno-psabi)
