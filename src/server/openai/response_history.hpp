#pragma once

#include <memory>

#include "server/call.hpp"
#include "server/content.hpp"

// From the items of the Responses API to the messages that chat templates expect.
namespace turing::server::openai {

inline constexpr std::string_view kResponsePrefix = "resp_";

// Throws a 404 that names `field`.
std::shared_ptr<const StoredResponse> find_response(Call& call, std::string_view id,
                                                    const std::string& field);

// The messages of `previous_response_id`, and then those of `input`.
class History {
 public:
  History(Call& call, const Prompter& prompter);
  ~History();

  const Json& messages() const { return *messages_; }
  const Images& images() const { return images_; }

  // Keeps the conversation with its reply. Returns false if it is too large.
  bool store(const Json& response) &&;

 private:
  void resume(const std::string& id);
  void add_item(Fields& item);
  void add_message(Fields& item);
  size_t add_referenced(Fields& reference);

  Call& call_;
  const Prompter& prompter_;
  std::unique_ptr<Json> messages_;
  Images images_;
  std::vector<std::shared_ptr<const ImageFile>>
      stored_images_;  // the first of `images_`, as the store has them
};

}  // namespace turing::server::openai
