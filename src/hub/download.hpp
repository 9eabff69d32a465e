#pragma once

#include "hub/cache.hpp"
#include "hub/hub.hpp"
#include "hub/remote.hpp"

namespace turing::hub {

// Brings those of `paths` that the snapshot lacks into it. A blob gets its name only once its hash is
// right, and what an interruption leaves is resumed.
void download_files(Remote& remote, const RepositoryCache& cache, const Snapshot& snapshot,
                    const Paths& paths, const OnProgress& on_progress);

}  // namespace turing::hub
