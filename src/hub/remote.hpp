#pragma once

#include <string>

#include "hub/documents.hpp"
#include "hub/http.hpp"
#include "hub/name.hpp"

namespace turing::hub {

// One revision of a repository on the hub, pinned to the commit that it named at construction.
class Remote {
 public:
  explicit Remote(ModelName name);

  const std::string& commit() const { return commit_; }
  Listing list_files();
  // Appends what `receiver` still lacks of the file.
  void download(const std::string& path, Receiver& receiver);

  [[noreturn]] void fail_as_gated() const;

 private:
  void expect_ok(const Answer& answer, std::string_view subject) const;
  std::string_view token_advice() const;

  ModelName name_;
  HttpClient http_;
  std::string commit_;
};

}  // namespace turing::hub
