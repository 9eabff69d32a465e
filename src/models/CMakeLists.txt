turing_library(models FOLDERS blocks families PUBLIC turing_compute)
