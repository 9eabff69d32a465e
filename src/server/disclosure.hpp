#pragma once

#include <string>
#include <string_view>

// What clients are told about files.
namespace turing::server {

// 64 hexadecimal digits. Clients use a digest only to tell things apart, so it hashes a description of a
// file and not its gigabytes.
std::string digest_of(std::string_view description);

// A message, with every absolute path in it cut down to its last part.
std::string without_folders(std::string_view message);

}  // namespace turing::server
