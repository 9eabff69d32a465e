find_package(fmt REQUIRED GLOBAL)
find_package(nlohmann_json REQUIRED GLOBAL)
find_package(Threads REQUIRED GLOBAL)
turing_library(base PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
