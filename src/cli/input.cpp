#include "cli/input.hpp"

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>
#include <nlohmann/json.hpp>
#include <sstream>
#include <string_view>

#include "base/error.hpp"
#include "text/tokenizer/utf8.hpp"

namespace turing::cli {
namespace {

constexpr size_t kMaxTextBytes = 64'000'000;

std::string read_text(std::FILE* stream, std::string_view origin) {
  std::string text;
  for (int byte = 0; (byte = getc_unlocked(stream)) != EOF;) {
    if (byte == '\n' && text.ends_with('\r')) text.pop_back();
    if (text.size() == kMaxTextBytes)
      fail("{} has more than {} bytes, which is the limit", origin, kMaxTextBytes);
    text += static_cast<char>(byte);
  }
  if (std::ferror(stream) != 0) fail("cannot read {}: {}", origin, std::strerror(errno));
  if (text.find('\0') != std::string::npos)
    fail(
        "{} holds NUL bytes, as UTF-16 and binary files do; save it as UTF-8, or give run a picture or "
        "PDF with --image",
        origin);
  tokenizer::require_utf8(text, origin);
  if (text.starts_with("\uFEFF")) text.erase(0, std::strlen("\uFEFF"));
  return text;
}

}  // namespace

std::string read_text_file(const std::string& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream(std::fopen(path.c_str(), "rb"), std::fclose);
  if (!stream) fail("cannot open {}: {}", path, std::strerror(errno));
  return read_text(stream.get(), path);
}

std::string read_standard_input() { return read_text(stdin, "the piped input"); }

void for_each_json_line(const std::string& path, FunctionRef<void(const Json&, const std::string&)> visit) {
  std::istringstream lines(read_text_file(path));
  int number = 0, records = 0;
  for (std::string line; std::getline(lines, line);) {
    const std::string origin = fmt::format("line {} of {}", ++number, path);
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    const Json record = parse_json(line, origin);
    if (!record.is_object()) fail("{} must be a JSON object, not {}", origin, record.type_name());
    visit(record, origin);
    ++records;
  }
  if (records == 0) fail("{} is empty", path);
}

Json read_schema_file(const std::string& path) {
  const Json file = parse_json(read_text_file(path), path);
  // These names mean nothing in a schema, so a wrapper that was taken for one would allow any JSON.
  const Json* schema = &file;
  for (const char* wrapper : {"response_format", "json_schema", "schema"}) {
    if (schema->contains(wrapper) && !schema->contains("properties")) schema = &schema->at(wrapper);
  }
  if (!schema->is_object())
    fail("{} must hold a JSON Schema, which is an object, not {}", path, schema->type_name());
  return *schema;
}

}  // namespace turing::cli
