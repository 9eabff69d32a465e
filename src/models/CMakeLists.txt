turing_library(models FOLDERS blocks families heads vision PUBLIC turing_compute)
