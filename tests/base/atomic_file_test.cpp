#include "base/atomic_file.hpp"

#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>

#include "base/file.hpp"
#include "support/errors.hpp"
#include "support/temporary_folder.hpp"

namespace turing {
namespace {

namespace fs = std::filesystem;

std::span<const std::byte> bytes(std::string_view text) { return std::as_bytes(std::span(text)); }

int count_files(const TemporaryFolder& folder) {
  return static_cast<int>(std::distance(fs::directory_iterator(folder.path()), fs::directory_iterator()));
}

TEST(AtomicFile, ReplacesAFileOnlyWhenCommitted) {
  const TemporaryFolder folder;
  const fs::path path = folder.write("model", "old");
  AtomicFile(path).write(0, bytes("abandoned"));
  EXPECT_EQ(count_files(folder), 1);

  AtomicFile file(path);
  file.reserve(6);
  file.write(3, bytes("de"));
  file.write(0, bytes("abc"));
  EXPECT_EQ(read_file(path, 10), "old");
  file.commit();
  EXPECT_EQ(read_file(path, 10), std::string("abcde\0", 6));
  EXPECT_EQ(count_files(folder), 1);
}

TEST(AtomicFile, OfAKilledProcessNeverHasItsName) {
  const TemporaryFolder folder;
  const auto die_writing = [&] {
    const AtomicFile file(folder.path() / "model");
    file.write(0, bytes("half"));
    std::raise(SIGKILL);
  };
  EXPECT_DEATH(die_writing(), "");
  EXPECT_FALSE(exists(folder.path() / "model"));
}

TEST(AtomicFile, SaysWhenThereIsNoRoom) {
  const TemporaryFolder folder;
  AtomicFile file(folder.path() / "model");
  EXPECT_FAILS(file.reserve(uint64_t{1} << 60), "but the disk has");

  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const rlimit two_bytes{2, limit.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &two_bytes);
  std::string message;
  try {
    file.write(0, bytes("four"));
  } catch (const Error& error) {
    message = error.what();
  }
  setrlimit(RLIMIT_FSIZE, &limit);
  EXPECT_THAT(message, testing::HasSubstr("model: File too large"));
}

TEST(AtomicFile, RefusesItsInputsAndWhatIsNotAFile) {
  const TemporaryFolder folder;
  const fs::path inputs[] = {folder.write("input", "weights")};
  fs::create_symlink("input", folder.path() / "link");
  ASSERT_EQ(mkfifo((folder.path() / "pipe").c_str(), 0600), 0);
  EXPECT_FAILS(AtomicFile(folder.path() / "." / "input", inputs), "also being read");
  EXPECT_FAILS(AtomicFile(folder.path() / "link", inputs), "also being read");
  EXPECT_FAILS(AtomicFile(folder.path() / "pipe"), "not a regular file");
  EXPECT_FAILS(AtomicFile(folder.path()), "not a regular file");
  EXPECT_FAILS(AtomicFile(folder.path() / "absent" / "model"), "No such file");
}

}  // namespace
}  // namespace turing
