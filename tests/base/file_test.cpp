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

TEST(File, MustExistAndBeRegular) {
  const TemporaryFolder folder;
  ASSERT_EQ(mkfifo((folder.path() / "pipe").c_str(), 0600), 0);
  EXPECT_FAILS(File(folder.path() / "pipe"), "not a regular file");
  EXPECT_FAILS(File(folder.path()), "not a regular file");
  EXPECT_FAILS(File(folder.path() / "absent"), "No such file");
}

}  // namespace
}  // namespace turing
