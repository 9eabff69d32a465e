pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
turing_library(jinja PUBLIC turing_base PRIVATE PkgConfig::utf8proc)
