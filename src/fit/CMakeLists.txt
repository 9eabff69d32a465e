turing_library(fit PUBLIC turing_engine PRIVATE turing_cpu)
