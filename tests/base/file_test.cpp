#include "base/file.hpp"

#include <sys/stat.h>

#include "support/errors.hpp"
#include "support/temporary_folder.hpp"

namespace turing {
namespace {

TEST(File, ReadsUpToItsLimit) {
  const TemporaryFolder folder;
  const auto path = folder.write("five", "12345");
  EXPECT_EQ(read_file(path, 5), "12345");
  EXPECT_FAILS(read_file(path, 4), "the limit is 4");
}

TEST(File, ThatShrinksIsAnError) {
  const TemporaryFolder folder;
  const File file(folder.write("five", "12345"));
  std::filesystem::resize_file(file.path(), 2);
  std::byte bytes[4];
  EXPECT_FAILS(file.read(1, bytes), "is truncated");
}

TEST(File, ThatIsOverwrittenIsAnErrorButNotOneThatIsReplaced) {
  const TemporaryFolder folder;
  const auto path = folder.write("five", "12345");
  last_write_time(path, last_write_time(path) - std::chrono::seconds(1));  // clocks of files are coarse
  const File overwritten(path);
  folder.write("five", "54321");
  EXPECT_FAILS(read_file(overwritten, 5), "five was changed while in use");
  const File replaced(path);
  rename(folder.write("other", "abcde"), path);
  EXPECT_EQ(read_file(replaced, 5), "54321");
}

TEST(File, MustExistAndBeRegular) {
  const TemporaryFolder folder;
  ASSERT_EQ(mkfifo((folder.path() / "pipe").c_str(), 0600), 0);
  EXPECT_FAILS(File(folder.path() / "pipe"), "not a regular file");
  EXPECT_FAILS(File(folder.path()), "not a regular file");
  EXPECT_FAILS(File(folder.path() / "absent"), "No such file");
}

}  // namespace
}  // namespace turing
