#pragma once

#include "engine/scheduling/scheduler.hpp"
#include "models/model.hpp"

namespace turing {

// Turns the prefix cache's seals on, if the back end has checksums. They cover the model's own layers alone:
// a drafter may rewrite its keys under a shared page's number, and they change no token. Borrows both.
void check_cached_pages(Scheduler& scheduler, Model& model, Backend& backend,
                        const PageSeals::OnDamage& on_damage);

}  // namespace turing
