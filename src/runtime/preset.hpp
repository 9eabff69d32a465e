#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/json.hpp"

namespace turing {

// What is stored beside a model's weights to start every chat with: a Modelfile's SYSTEM and MESSAGE lines.
struct Preset {
  struct Message {
    std::string role;
    std::string content;
  };

  std::string system;
  std::vector<Message> messages;
  std::optional<int> context;  // Ollama's num_ctx
  std::string chat_obstacle;   // why a model that is made for chat cannot; usually empty
  std::string image_obstacle;  // likewise, why one that is made to read images cannot

  // `given` with the system prompt, unless it opens with its own, and then the stored messages. Null if
  // that changes nothing.
  Json applied_to(const Json& given) const;
};

}  // namespace turing
