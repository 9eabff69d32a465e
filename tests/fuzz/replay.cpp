// Hands each file that is named to a fuzzer's body, and prints the refusals.
#include <cstdio>

#include "base/file.hpp"
#include "fuzz/fuzz.hpp"

int main(int count, char** paths) {
  for (int i = 1; i < count; ++i) {
    try {
      turing::fuzz::consume(turing::read_file(paths[i], UINT64_MAX));
    } catch (const turing::Error& error) {
      std::printf("%s: %s\n", paths[i], error.what());
    }
  }
}
