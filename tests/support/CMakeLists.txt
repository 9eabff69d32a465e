turing_library(test_support PUBLIC turing_formats GTest::gmock)
target_include_directories(turing_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
