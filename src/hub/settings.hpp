#pragma once

#include <filesystem>
#include <string>

// Hugging Face's environment variables, read as its own tools read them.
namespace turing::hub {

std::filesystem::path cache_folder();

bool is_offline();

struct Connection {
  std::string endpoint;      // without a final slash
  std::string token;         // may be empty
  std::string certificates;  // a file; empty for the system's own
  long stall_seconds;
};

Connection connection_settings();

}  // namespace turing::hub
