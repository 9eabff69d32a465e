#pragma once

#include "server/call.hpp"

namespace turing::server::ollama {

void generate(Call& call);
void chat(Call& call);

void embed(Call& call);
void embed_one(Call& call);

void list_models(Call& call);
void list_loaded(Call& call);
void show(Call& call);

void pull(Call& call);

}  // namespace turing::server::ollama
