turing_library(schema PUBLIC turing_grammar)
