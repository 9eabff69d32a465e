pkg_check_modules(hub_libraries REQUIRED IMPORTED_TARGET GLOBAL libcurl>=7.85 libcrypto)
turing_library(hub PUBLIC turing_base PRIVATE turing_models PkgConfig::hub_libraries)
