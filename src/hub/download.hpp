#pragma once

#include "hub/cache.hpp"
#include "hub/hub.hpp"
#include "hub/remote.hpp"

namespace turing::hub {

// The bytes of `paths` that have yet to be downloaded. Fails unless the disk has room for them.
uint64_t expect_room(const RepositoryCache& cache, const Snapshot& snapshot, const Paths& paths);

// Brings those of `paths` that the snapshot lacks into it. A blob gets its name only once its hash is
// right, and what an interruption leaves is resumed.
void download_files(Remote& remote, const RepositoryCache& cache, const Snapshot& snapshot,
                    const Paths& paths, const OnProgress& on_progress);

}  // namespace turing::hub
