#pragma once

#include <string>
#include <string_view>

#include "base/image_file.hpp"
#include "server/fields.hpp"

// Files inside a request. No label is trusted, nothing is fetched or opened, and no refusal quotes the data.
namespace turing::server {

// From a data URL, or from bare base64 of either alphabet, with or without padding and line breaks. The file
// is named for `path`.
ImageFile read_inline(const Json& value, const std::string& path);
ImageFile require_inline(Fields& fields, std::string_view name);

// For a field that says where a file is.
[[noreturn]] void refuse_reference(const Fields& fields, std::string_view name, std::string_view what);

}  // namespace turing::server
