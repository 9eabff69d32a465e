find_package(simdjson REQUIRED)
turing_library(formats PUBLIC turing_base PRIVATE simdjson::simdjson)
