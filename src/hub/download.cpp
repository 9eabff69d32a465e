#include "hub/download.hpp"

#include <openssl/evp.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "hub/file_lock.hpp"
#include "hub/spelling.hpp"

namespace turing::hub {
namespace {

namespace fs = std::filesystem;

using Report = FunctionRef<void(uint64_t done)>;

uint64_t size_or_zero(const fs::path& file) {
  std::error_code missing;
  const uint64_t size = fs::file_size(file, missing);
  return missing ? 0 : size;
}

bool has_blob(const RepositoryCache& cache, const ListedFile& file) {
  return fs::is_regular_file(cache.blob(file.hash)) && size_or_zero(cache.blob(file.hash)) == file.size;
}

// The hash that names a file's blob.
class BlobHash {
 public:
  explicit BlobHash(const ListedFile& file) {
    const bool is_git_object = file.hash.size() == kSha1Digits;
    if (EVP_DigestInit(context_.get(), is_git_object ? EVP_sha1() : EVP_sha256()) != 1)
      fail("cannot start libcrypto");
    if (is_git_object) add(fmt::format("blob {}{}", file.size, '\0'));
  }

  void add(std::string_view bytes) { EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()); }

  std::string finish() {
    std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
    unsigned length = 0;
    EVP_DigestFinal(context_.get(), digest.data(), &length);
    std::string digits;
    for (unsigned i = 0; i < length; ++i) digits += fmt::format("{:02x}", digest[i]);
    return digits;
  }

 private:
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
};

// A blob on its way, hashed as it grows. It starts with whatever an earlier attempt left.
class PartialBlob final : public Receiver {
 public:
  PartialBlob(fs::path path, const ListedFile& file, Report report)
      : path_(std::move(path)),
        file_(file),
        report_(report),
        hash_(file),
        stream_(std::fopen(path_.c_str(), "a+e"), std::fclose) {
    check(stream_ != nullptr);
    std::string buffer(1 << 20, '\0');
    while (const size_t count = std::fread(buffer.data(), 1, buffer.size(), stream_.get())) {
      hash_.add({buffer.data(), count});
      size_ += count;
    }
    check(std::ferror(stream_.get()) == 0);
  }

  uint64_t size() const override { return size_; }

  void clear() override {
    check(ftruncate(fileno(stream_.get()), 0) == 0);
    hash_ = BlobHash(file_);
    size_ = 0;
  }

  // Bytes past the listed size are no part of the file, and could fill the disk.
  void append(std::string_view bytes) override {
    if (size_ + bytes.size() > file_.size) throw Overrun();
    check(std::fwrite(bytes.data(), 1, bytes.size(), stream_.get()) == bytes.size() &&
          std::fflush(stream_.get()) == 0);
    hash_.add(bytes);
    size_ += bytes.size();
    report_(size_);
  }

  void wait() override { report_(size_); }

  // Downloads the rest. True when the file is right and safely on the disk.
  bool complete(Remote& remote, const std::string& remote_path) {
    report_(std::min(size_, file_.size));
    try {
      if (size_ < file_.size) remote.download(remote_path, *this);
    } catch (const Overrun&) {
      return false;
    }
    if (hash_.finish() != file_.hash) return false;
    check(fsync(fileno(stream_.get())) == 0);
    return true;
  }

 private:
  struct Overrun : std::exception {};

  void check(bool has_worked) const {
    if (!has_worked) fail("cannot write {}: {}", path_.string(), std::strerror(errno));
  }

  fs::path path_;
  const ListedFile& file_;
  Report report_;
  BlobHash hash_;
  std::unique_ptr<FILE, int (*)(FILE*)> stream_;
  uint64_t size_ = 0;
};

void download_blob(Remote& remote, const fs::path& partial, const std::string& path, const ListedFile& file,
                   Report report) {
  // A second try, from the start, gets past damage in what was resumed or in one transfer.
  for (int attempt = 0; attempt < 2; ++attempt) {
    if (PartialBlob(partial, file, report).complete(remote, path)) return;
    fs::remove(partial);
  }
  fail("{} arrived damaged twice: it does not have the hash that the hub lists", path);
}

}  // namespace

uint64_t expect_room(const RepositoryCache& cache, const Snapshot& snapshot, const Paths& paths) {
  uint64_t needed = 0;
  for (const std::string& path : paths) {
    const ListedFile& file = snapshot.listing.at(path);
    if (!snapshot.holds(path) && !has_blob(cache, file))
      needed += file.size - std::min(file.size, size_or_zero(cache.partial_blob(file.hash)));
  }
  const uint64_t available = fs::space(cache.folder() / "blobs").available;
  if (needed > available)
    fail("the download needs {:.2f} GiB, but {} has {:.2f} GiB free; HF_HUB_CACHE moves the cache",
         needed / 0x1p30, cache.folder().parent_path().string(), available / 0x1p30);
  return needed;
}

void download_files(Remote& remote, const RepositoryCache& cache, const Snapshot& snapshot,
                    const Paths& paths, const OnProgress& on_progress) {
  Paths missing = paths;
  std::erase_if(missing, [&](const std::string& path) { return snapshot.holds(path); });
  for (const std::string& path : missing)
    if (snapshot.listing.at(path).hash.empty()) remote.fail_as_gated();

  for (const std::string& path : missing) {
    const ListedFile& file = snapshot.listing.at(path);
    const fs::path partial = cache.partial_blob(file.hash);
    const auto report = [&](uint64_t done) {
      if (on_progress) on_progress({path, done, file.size});
    };
    bool has_waited = false;
    const FileLock lock(cache.blob_lock(file.hash), [&] {
      has_waited = true;
      report(std::min(size_or_zero(partial), file.size));
    });
    if (!has_blob(cache, file)) {
      download_blob(remote, partial, path, file, report);
      fs::rename(partial, cache.blob(file.hash));
    } else if (has_waited) {
      report(file.size);
    }
    cache.link(snapshot, path);
  }
}

}  // namespace turing::hub
