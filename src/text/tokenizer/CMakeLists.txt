turing_library(tokenizer PUBLIC turing_formats)
