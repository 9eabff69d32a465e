#pragma once

#include <memory>
#include <string_view>

#include "formats/checkpoint.hpp"
#include "hub/remote.hpp"

namespace turing::hub {

// Opens a model that is still on the hub, and fails as loading it would unless it can run. Only settings and
// headers are fetched, into sparse files below `scratch` that are gone on return, so every weight reads as
// zero.
std::unique_ptr<Checkpoint> read_headers(Remote& remote, const Listing& listing, const ModelName& name,
                                         const std::filesystem::path& scratch, std::string_view quant = "",
                                         std::string_view projector = "");

}  // namespace turing::hub
