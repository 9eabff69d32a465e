turing_library(reply PUBLIC turing_base PRIVATE turing_tokenizer)
