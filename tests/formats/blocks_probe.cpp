// Turns standard input from one element type into another: blocks_probe F32 Q4_K [IMPORTANCE...], of 256
// columns
#include <cstdio>
#include <vector>

#include "base/error.hpp"
#include "formats/decode.hpp"
#include "formats/encode.hpp"
#include "formats/stored_tensor.hpp"

int main(int argc, char** argv) {
  using namespace turing;
  invariant(argc == 3 || argc == 3 + 256, "two types are named");
  const ElementType from = element_type_named(argv[1]).value();
  const ElementType to = element_type_named(argv[2]).value();

  std::vector<float> importance;
  for (int i = 3; i < argc; ++i) importance.push_back(std::stof(argv[i]));

  std::vector<float> values(256);  // whole blocks of every type
  std::vector<std::byte> in(stored_bytes(from, 256)), out(stored_bytes(to, 256));
  while (std::fread(in.data(), in.size(), 1, stdin) == 1) {
    decode(from, in.data(), values);
    encode(to, values, out.data(), importance);
    std::fwrite(out.data(), out.size(), 1, stdout);
  }
}
