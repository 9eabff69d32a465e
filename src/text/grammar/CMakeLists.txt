turing_library(grammar PUBLIC turing_tokenizer PRIVATE PkgConfig::utf8proc)
