find_package(simdjson REQUIRED GLOBAL)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8>=10.40)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)
turing_library(tokenizer PUBLIC turing_formats PRIVATE simdjson::simdjson PkgConfig::pcre2 PkgConfig::utf8proc)
