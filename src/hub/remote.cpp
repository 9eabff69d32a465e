#include "hub/remote.hpp"

namespace turing::hub {
namespace {

constexpr int kMaxListingPages = 1000;

struct TextReceiver final : Receiver {
  uint64_t size() const override { return text.size(); }
  void clear() override { text.clear(); }
  void append(std::string_view bytes) override {
    if (text.size() + bytes.size() > kMaxDocumentBytes)
      fail("the hub's answer is longer than {} bytes", kMaxDocumentBytes);
    text += bytes;
  }

  std::string text;
};

// From `<URL?QUERY>; rel="next"`. The URL's host is ignored: a mirror may pass on its source's.
std::string next_query(std::string_view link) {
  const size_t relation = link.find("rel=\"next\"");
  if (relation == std::string_view::npos) return "";
  const size_t end = link.rfind('>', relation);
  const size_t start = link.find('?', link.rfind('<', relation));
  if (end == std::string_view::npos || start >= end) fail("the hub's link to more files is malformed");
  return std::string(link.substr(start, end - start));
}

}  // namespace

Remote::Remote(ModelName name) : name_(std::move(name)), http_(connection_settings()) {
  const std::string path =
      fmt::format("/api/models/{}/revision/{}", name_.repository, url_encode(name_.revision_or_main()));
  TextReceiver body;
  expect_ok(http_.get(path, body, HttpClient::Resume::kNo), "");
  commit_ = parse_commit(body.text);
}

Listing Remote::list_files() {
  Listing listing;
  std::string query = "?recursive=true";
  for (int page = 0; !query.empty(); ++page) {
    if (page == kMaxListingPages)
      fail("{} has more than {} pages of files", name_.repository, kMaxListingPages);
    TextReceiver body;
    const std::string path = fmt::format("/api/models/{}/tree/{}{}", name_.repository, commit_, query);
    const Answer answer = http_.get(path, body, HttpClient::Resume::kNo);
    expect_ok(answer, "the list of files");
    listing.merge(parse_tree_page(body.text));
    query = next_query(answer.link);
  }
  return listing;
}

void Remote::download(const std::string& path, Receiver& receiver) {
  const std::string address =
      fmt::format("/{}/resolve/{}/{}", name_.repository, commit_, url_encode(path, "/"));
  expect_ok(http_.get(address, receiver, HttpClient::Resume::kYes), path);
}

void Remote::fail_as_gated() const {
  throw NoAccess("{} is gated: ask for access at {}/{}, and {}", name_.repository,
                 http_.connection().endpoint, name_.repository, token_advice());
}

// `subject` is what was asked of the repository; empty for the repository itself.
void Remote::expect_ok(const Answer& answer, std::string_view subject) const {
  if (answer.is_ok()) return;
  const std::string& endpoint = http_.connection().endpoint;
  if (answer.error_code == "GatedRepo") fail_as_gated();
  if (answer.error_code == "RevisionNotFound")
    throw NoAccess("{} has no revision {}", name_.repository, name_.revision_or_main());
  if (!subject.empty())
    throw NoAccess("cannot download {} of {}: HTTP status {}", subject, name_.repository, answer.status);
  // So as not to reveal private repositories, the hub says 401 for a missing one.
  if (answer.status == 401 || answer.status == 404)
    throw NoAccess("{} was not found at {}; if it is private, {}", name_.repository, endpoint,
                   token_advice());
  throw NoAccess("{} refused {}: HTTP status {}", endpoint, name_.repository, answer.status);
}

std::string_view Remote::token_advice() const {
  return http_.connection().token.empty() ? "set HF_TOKEN" : "check that your token may read it";
}

}  // namespace turing::hub
