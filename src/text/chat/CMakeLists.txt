turing_library(chat PUBLIC turing_base)
