turing_library(hub PUBLIC turing_base)
