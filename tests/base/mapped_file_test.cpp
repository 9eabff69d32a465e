#include "base/mapped_file.hpp"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include "support/errors.hpp"
#include "support/temporary_folder.hpp"

namespace turing {
namespace {

namespace fs = std::filesystem;

constexpr size_t kBytes = 1 << 18;

class Mapping : public testing::Test {
 protected:
  char last_byte() const { return reinterpret_cast<const volatile char*>(mapped.data())[kBytes - 1]; }

  TemporaryFolder folder;
  fs::path path = folder.write("model", std::string(kBytes, 'a'));
  MappedFile mapped{std::make_shared<const File>(path)};
};

TEST_F(Mapping, OutlivesItsName) {
  fs::rename(folder.write("other", "b"), path);
  EXPECT_EQ(last_byte(), 'a');
  EXPECT_NO_THROW(mapped.check_intact());
}

TEST_F(Mapping, ReportsTruncationInsteadOfDying) {
  const auto modified = fs::last_write_time(path);
  fs::resize_file(path, 10);
  EXPECT_EQ(last_byte(), 0);
  EXPECT_FAILS(mapped.check_intact(), "model was changed while in use");

  // Which is how a failing disk looks.
  fs::resize_file(path, kBytes);
  fs::last_write_time(path, modified);
  EXPECT_FAILS(mapped.check_intact(), "cannot read");
}

TEST_F(Mapping, ReportsBeingWrittenOver) {
  const auto modified = fs::last_write_time(path);
  folder.write("model", std::string(kBytes, 'b'));
  fs::last_write_time(path, modified + std::chrono::milliseconds(1));  // the clock of files is coarse
  EXPECT_FAILS(mapped.check_intact(), "was changed while in use");
}

TEST_F(Mapping, LeavesOtherFaultsFatal) {
  const File other(folder.write("other", ""));
  void* beyond = mmap(nullptr, 1, PROT_READ, MAP_SHARED, other.descriptor(), 0);
  EXPECT_DEATH(std::exit(*static_cast<const volatile char*>(beyond)), "");
}

TEST(FilePart, ReadsOnlyItsOwnBytes) {
  const TemporaryFolder folder;
  const File part(File(folder.write("whole", "0123456789")), 2, 5, "part");
  EXPECT_EQ(read_file(part, 5), "23456");
  std::byte bytes[2];
  EXPECT_FAILS(part.read(4, bytes), "whole/part is truncated");
}

}  // namespace
}  // namespace turing
