#include "base/text.hpp"

#include <gtest/gtest.h>

namespace turing {
namespace {

TEST(Text, Utf8EndsAtTheFirstBadByte) {
  EXPECT_TRUE(is_utf8("añ山🦫"));
  for (const char* bad : {"\x80", "\xC0\x80", "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xE5\xB1"})
    EXPECT_EQ(utf8_length(std::string("añ") + bad), 3);
}

TEST(Text, OnlyAnOpeningByteOrderMarkGoes) {
  EXPECT_EQ(without_byte_order_mark("\uFEFFx\uFEFF"), "x\uFEFF");
  EXPECT_EQ(without_byte_order_mark(""), "");
}

TEST(Text, PrintableTextIsOneShortLineOfWholeCharacters) {
  EXPECT_EQ(printable("modèle\n\x1b\u009b\xff山"), "modèle????山");
  const std::string start(199, 'a');
  EXPECT_EQ(printable(start + "山山"), start + "山...");
}

}  // namespace
}  // namespace turing
