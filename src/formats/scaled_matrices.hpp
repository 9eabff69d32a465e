#pragma once

#include <string>

#include "formats/matrix_source.hpp"
#include "formats/stored_tensor.hpp"

// Matrices whose codes and scales lie in separate tensors, gathered into blocks that hold the same numbers.
namespace turing {

// number = scale * (code - zero). Sources of packed integers are typed F32, for its 32 bits.
struct IntegerParts {
  std::string name;
  int rows;
  int columns;  // a multiple of 32
  int bits;     // 4 or 8
  int group;    // columns that share a scale and a zero: a multiple of 32
  // [rows, columns / per word], lowest bits first. With `is_awq`, [rows / 8, columns] in AWQ's order.
  MatrixSource codes;
  MatrixSource scales;  // [rows, groups], in 16 bits
  MatrixSource zeros;   // [rows / per word, groups]; without `read`, every zero is the middle code
  bool is_awq = false;
  int zero_offset = 0;  // added to each stored zero, which wraps around
};

ElementType integer_type(int bits, int columns, int group);
MatrixSource gather_integers(const IntegerParts& parts);

// number = scale * code, where a code is an 8-bit float.
struct Fp8Parts {
  std::string name;
  MatrixSource codes;   // [rows, columns / 4], typed F32
  MatrixSource scales;  // one for each block of `block_rows` by `block_columns`
  int block_rows;
  int block_columns;  // a multiple of 64
};

MatrixSource gather_fp8(const Fp8Parts& parts);

// A matrix of bytes as F32s, each 2^(byte - 127).
MatrixSource powers_of_two(const StoredTensor& exponents);

// number = 2^(exponent - 127) * code, where a code is a 4-bit float.
struct Fp4Parts {
  std::string name;
  int rows;
  int columns;             // a multiple of 32
  StoredTensor codes;      // two to a byte, the lower bits first
  StoredTensor exponents;  // a byte for each 32 codes
};

MatrixSource gather_fp4(const Fp4Parts& parts);

}  // namespace turing
