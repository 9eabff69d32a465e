turing_library(memory PUBLIC turing_compute)
