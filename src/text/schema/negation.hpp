#pragma once

#include "text/schema/conjunction.hpp"

namespace turing::schema {

// Schemas, each of whose values is invalid under `schema`: one for each rule that can be broken. Together
// they cover only those ways that another schema can express. An array breaks `items` by its first such item,
// for one, and an object breaks `additionalProperties` by a key that `context` names.
std::vector<const Schema*> ways_to_break(const Schema& schema, const Conjunction& context, Schemas& schemas);

}  // namespace turing::schema
