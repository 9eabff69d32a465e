#include "server/routes.hpp"

#include <nlohmann/json.hpp>

#include "server/ollama/handlers.hpp"

namespace turing::server::ollama {
namespace {

// Clients compare it with the release of Ollama that brought a feature, so it cannot be our own version.
constexpr const char* kProtocolVersion = "0.13.0";

Json describe_problem(const Problem& problem, const Call& /*call*/) { return {{"error", problem.what()}}; }

// Clients recognise the API by these words.
void greet(Call& call) { call.exchange().respond(200, "text/plain; charset=utf-8", "Ollama is running"); }

void version(Call& call) { call.reply({{"version", kProtocolVersion}, {"turing", TURING_VERSION}}); }

void refuse_making(Call& /*call*/) {
  throw Problem(501,
                "this server cannot create or push models; /api/pull downloads one, and "
                "'turing serve PATH' serves a local one");
}

void refuse_copy(Call& /*call*/) {
  throw Problem(501, "this server cannot copy models; 'turing serve --alias' gives one another name");
}

void refuse_delete(Call& /*call*/) {
  throw Problem(501, "this server does not delete models; run 'turing rm' on its machine");
}

const Dialect kDialect{describe_problem};

const Route kRoutes[] = {{"GET", "/", greet, &kDialect, "", Entry::kOpen},
                         {"GET", "/api/version", version, &kDialect},
                         {"POST", "/api/generate", generate, &kDialect},
                         {"POST", "/api/chat", chat, &kDialect},
                         {"POST", "/api/embed", embed, &kDialect},
                         {"POST", "/api/embeddings", embed_one, &kDialect},
                         {"GET", "/api/tags", list_models, &kDialect},
                         {"GET", "/api/ps", list_loaded, &kDialect},
                         {"POST", "/api/show", show, &kDialect},
                         {"POST", "/api/pull", pull, &kDialect},
                         {"POST", "/api/create", refuse_making, &kDialect},
                         {"POST", "/api/push", refuse_making, &kDialect},
                         {"GET", "/api/blobs/*", refuse_making, &kDialect},
                         {"POST", "/api/blobs/*", refuse_making, &kDialect},
                         {"POST", "/api/copy", refuse_copy, &kDialect},
                         {"DELETE", "/api/delete", refuse_delete, &kDialect}};

}  // namespace

std::span<const Route> routes() { return kRoutes; }

}  // namespace turing::server::ollama
