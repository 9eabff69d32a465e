#pragma once

#include "support/gguf_writer.hpp"

namespace turing {

struct TinyModel {
  ElementType type = ElementType::kF32;  // of the matrices; K types need a `width` and `hidden` of 256
  int vocabulary = 301;
  int context = 1024;
  int layers = 2;
  int width = 64;
  int hidden = 96;
  int query_heads = 4;
  int key_heads = 2;
  int head_width = 64;
  int window = 0;
  bool tied = false;
  unsigned seed = 0;
  bool gemma = false;  // a Gemma 2, in which every other layer has the window
  int experts = 0;     // makes it a Granite, of whose experts a token takes `chosen`
  int chosen = 2;
};

// A Llama with random weights and no tokenizer: `folder.write("tiny.gguf", tiny_gguf({}).bytes())`.
GgufWriter tiny_gguf(const TinyModel& model);

}  // namespace turing
