turing_library(convert PUBLIC turing_models turing_tokenizer)
set_source_files_properties(tgate_writer.cpp PROPERTIES COMPILE_DEFINITIONS TURING_VERSION="${PROJECT_VERSION}")
