// vLLM's two routes, which load and unload LoRA adapters.
#include "runtime/adapters.hpp"
#include "server/adapter_entries.hpp"
#include "server/disclosure.hpp"
#include "server/routes.hpp"

namespace turing::server {
namespace {

namespace fs = std::filesystem;

void require_loading(const Services& services) {
  if (services.adapters.folder.empty() && !services.adapters.trusts_paths)
    throw Problem(403, "requests may load and unload adapters only on a server that was given --lora-dir");
}

void load_adapter(Call& call) {
  Services& services = call.services();
  require_loading(services);
  Fields& body = call.body();
  const auto name = body.require<std::string>("lora_name"), path = body.require<std::string>("lora_path");
  const bool replaces = body.get<bool>("load_inplace").value_or(false);
  const std::string asked = body.get<std::string>("base_model_name").value_or("");
  body.allow_only("is_3d_lora_weight", "false");
  body.refuse_unread();
  check_adapter_name(name);
  if (path.empty()) body.refuse("lora_path", "is empty");

  const AdapterOptions& options = services.adapters;
  const auto heed_client = [&] { call.heed_client(); };
  try {
    std::error_code unreadable;
    const bool is_free = options.trusts_paths &&
                         (options.folder.empty() || !fs::exists(fs::path(options.folder) / path, unreadable));
    const auto adapter = is_free ? find_adapter(
                                       path, [&](const hub::Progress&) { heed_client(); }, name)
                                 : std::make_shared<const Adapter>(confine(options.folder, path), name);
    ModelName model = entry_for(adapter, asked, services.catalog);
    model.tenant = call.tenant();
    services.models.lease(model, std::nullopt, heed_client)->check(adapter);
    services.catalog.add_adapter(model, replaces);
  } catch (const Problem&) {
    throw;
  } catch (const Error& error) {
    throw Problem(400, options.trusts_paths ? error.what() : without_folders(error.what()));
  }
  call.summary.model = name;
  call.exchange().respond(200, "text/plain; charset=utf-8",
                          fmt::format("Success: LoRA adapter '{}' added successfully.", name));
}

void unload_adapter(Call& call) {
  require_loading(call.services());
  const auto name = call.body().require<std::string>("lora_name");
  call.body().ignore({"lora_int_id"});
  call.body().refuse_unread();
  if (!call.services().catalog.remove_adapter(name, call.tenant())) {
    throw Problem(404, fmt::format("The lora adapter '{}' cannot be found.", printable(name)),
                  "model_not_found", "lora_name");
  }
  call.summary.model = name;
  call.exchange().respond(200, "text/plain; charset=utf-8",
                          fmt::format("Success: LoRA adapter '{}' removed successfully.", name));
}

const Route kAdapterRoutes[] = {{"POST", "/v1/load_lora_adapter", load_adapter, &openai::kDialect},
                                {"POST", "/v1/unload_lora_adapter", unload_adapter, &openai::kDialect}};

}  // namespace

std::span<const Route> adapter_routes() { return kAdapterRoutes; }

}  // namespace turing::server
