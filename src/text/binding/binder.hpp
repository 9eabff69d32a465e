#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <string>

#include "text/grammar/binding.hpp"
#include "text/reply/demands.hpp"
#include "text/reply/form.hpp"

namespace turing::binding {

inline constexpr int kMaxTools = 1024;

struct BoundReply {
  ReplyForm form;
  std::shared_ptr<grammar::Binding> binding;  // null when the reply is free
};

// Throws as `Binder::bind` would of this format, whatever the model.
void check(const Format& format);

// Compiles what requests demand of their replies, for one vocabulary, and keeps what was lately used. Any
// thread may call it, and none waits while another compiles.
class Binder {
 public:
  // Borrows the tokenizer.
  explicit Binder(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  // Completes a form that has its syntax and start. `tools` may be null. `drops_space` tells that the
  // reply's opening space will not be part of its text. Throws `UnmetDemand`.
  BoundReply bind(ReplyForm form, const Format& format, const Json* tools, const ToolChoice& choice,
                  bool drops_space);

 private:
  struct Entry {
    std::string key;
    BoundReply bound;
  };

  std::shared_ptr<const grammar::TokenIndex> tokens();
  std::optional<BoundReply> find(const std::string& key);
  void keep(Entry entry);

  const Tokenizer& tokenizer_;
  std::once_flag has_tokens_;
  std::shared_ptr<const grammar::TokenIndex> tokens_;

  std::mutex mutex_;
  std::list<Entry> recent_;  // the latest first
};

}  // namespace turing::binding
