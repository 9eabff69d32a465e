turing_library(fit PUBLIC turing_engine)
