#pragma once

#include "text/schema/document.hpp"
#include "text/schema/schema.hpp"

namespace turing::schema {

// Reads the document's root and all that it refers to. A failure names the keyword and its path.
const Schema* read_keywords(Document& document, Schemas& schemas, Rigour rigour);

}  // namespace turing::schema
