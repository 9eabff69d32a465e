turing_library(models PUBLIC turing_compute)
