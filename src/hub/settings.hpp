#pragma once

#include <filesystem>
#include <string>
#include <vector>

// Hugging Face's and Ollama's environment variables, read as their own tools read them.
namespace turing::hub {

std::filesystem::path cache_folder();

// They need not exist.
std::vector<std::filesystem::path> ollama_stores();

bool is_offline();

struct Connection {
  std::string endpoint;      // without a final slash
  std::string token;         // may be empty
  std::string certificates;  // a file; empty for the system's own
  long stall_seconds;
};

Connection connection_settings();

}  // namespace turing::hub
