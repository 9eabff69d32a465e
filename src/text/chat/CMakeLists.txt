turing_library(chat PUBLIC turing_base turing_reply PRIVATE turing_jinja)
