turing_library(chat PUBLIC turing_base PRIVATE turing_jinja)
