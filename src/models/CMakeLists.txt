turing_library(models FOLDERS blocks families vision PUBLIC turing_compute)
