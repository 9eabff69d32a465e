#pragma once

#include "engine/engine.hpp"

// Tokens a second, timed on greedy requests of random tokens that never meet the prefix cache. The engine
// is idle before and after.
namespace turing {

// From submitting a prompt to its reply's first token.
double time_prefill(Engine& engine, int vocabulary, int prompt_tokens);

struct DecodeLoad {
  int sequences;
  int depth;  // tokens that each sequence holds before the clock starts
  int tokens;

  // Sequences that start early run on while the others read their prompts.
  int context(int step_rows) const;
};

// The sum over all sequences, timed only while every one of them decodes.
double time_decode(Engine& engine, int vocabulary, const DecodeLoad& load);

}  // namespace turing
