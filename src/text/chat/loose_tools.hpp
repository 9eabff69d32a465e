#pragma once

#include "base/function_ref.hpp"
#include "base/json.hpp"

namespace turing {

// Templates raise errors on tools that lack a description, on boolean schemas, on lists of types and more.
// Each tool comes back in the first of these forms that the template `accepts`, or else in the last:
//   - as it is;
//   - with what is missing filled in;
//   - with one plain type for each parameter, and the parameter's schema in its description.
Json fitted_tools(const Json& tools, FunctionRef<bool(const Json& tools)> accepts);

}  // namespace turing
