#include "text/schema/formats.hpp"

#include <fmt/core.h>

#include <map>
#include <string>

namespace turing::schema {
namespace {

using Formats = std::map<std::string_view, std::string>;

// RFC 3339, without year 0 and leap seconds, which many readers refuse.
void add_times(Formats& formats) {
  const std::string year = R"((?:[1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9]))";
  const std::string fours = "(?:0[48]|[2468][048]|[13579][26])";
  const std::string days =
      R"((?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31))";
  const std::string clock = R"((?:[01]\d|2[0-3]):[0-5]\d)";
  formats["date"] = fmt::format(R"((?:{0}-{1}|(?:\d\d{2}|{2}00)-02-29))", year, days, fours);
  formats["time"] = fmt::format(R"({0}:[0-5]\d(?:\.\d{{1,9}})?(?:Z|[+-]{0}))", clock);
  formats["date-time"] = formats["date"] + "T" + formats["time"];
  const std::string hours = R"(T(?:\d{1,9}H(?:\d{1,9}M(?:\d{1,9}S)?)?|\d{1,9}M(?:\d{1,9}S)?|\d{1,9}S))";
  const std::string years = R"((?:\d{1,9}Y(?:\d{1,9}M(?:\d{1,9}D)?)?|\d{1,9}M(?:\d{1,9}D)?|\d{1,9}D))";
  formats["duration"] = fmt::format(R"(P(?:{0}(?:{1})?|{1}|\d{{1,9}}W))", years, hours);
}

void add_addresses(Formats& formats) {
  const std::string octet = R"((?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  formats["ipv4"] = fmt::format(R"({0}(?:\.{0}){{3}})", octet);

  const std::string group = "[0-9A-Fa-f]{1,4}";
  const auto groups = [&](int least, int most) {
    return most == 0 ? ""
                     : fmt::format("(?:{0}(?::{0}){{{1},{2}}}){3}", group, std::max(least - 1, 0), most - 1,
                                   least == 0 ? "?" : "");
  };
  std::string ipv6 = fmt::format("{}|::(?:ffff:)?{}", groups(8, 8), formats["ipv4"]);
  for (int before = 0; before <= 7; ++before)
    ipv6 += fmt::format("|{}::{}", groups(before, before), groups(0, 7 - before));
  formats["ipv6"] = "(?:" + ipv6 + ")";

  // Six labels of 41 stay within a name's 253 characters.
  const std::string label = "[A-Za-z0-9](?:[A-Za-z0-9-]{0,39}[A-Za-z0-9])?";
  formats["hostname"] = formats["idn-hostname"] = fmt::format(R"({0}(?:\.{0}){{0,5}})", label);
  const std::string atom = "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]{1,32}";
  formats["email"] = formats["idn-email"] =
      fmt::format(R"({0}(?:\.{0}){{0,3}}@{1}(?:\.{1}){{1,5}})", atom, label);
}

// RFC 3986.
void add_references(Formats& formats) {
  const auto character_or = [](std::string_view more) {
    return fmt::format("(?:[{}A-Za-z0-9._~!$&'()*+,;=-]|%[0-9A-Fa-f]{{2}})", more);
  };
  const std::string path = fmt::format("(?:/{}*)?", character_or(":@/"));
  const std::string authority = fmt::format(R"(//(?:{}*@)?(?:{}*|\[{}\])(?::\d{{0,5}})?)", character_or(":"),
                                            character_or(""), formats["ipv6"]);
  const std::string tail = fmt::format(R"((?:\?{0}*)?(?:#{0}*)?)", character_or(":@/?"));
  const std::string rooted = fmt::format("{0}{1}|/(?:{2}+{1})?|", authority, path, character_or(":@"));
  formats["uri"] = formats["iri"] =
      fmt::format("[A-Za-z][A-Za-z0-9+.-]*:(?:{}|{}+{}){}", rooted, character_or(":@"), path, tail);
  formats["uri-reference"] = formats["iri-reference"] =
      fmt::format("{}|(?:{}|{}+{}){}", formats["uri"], rooted, character_or("@"), path, tail);
  formats["uri-template"] = R"((?:[!#$&(-;=?-\[\]_a-z~]|%[0-9A-Fa-f]{2}|\{[+#./;?&]?\w+\*?(?:,\w+\*?)*\})*)";
  formats["json-pointer"] = "(?:/(?:[^/~]|~[01])*)*";
  formats["relative-json-pointer"] = fmt::format(R"((?:0|[1-9]\d{{0,8}})(?:#|{}))", formats["json-pointer"]);
}

// Those whose groups do not nest.
std::string simple_regexes() {
  const std::string escape = R"(\\[dDsSwWnt.*+?()[\]{}|^$/\\])";
  const std::string in_class = fmt::format(R"((?:a-z|a-f|A-Z|A-F|0-9|1-9|[\w .,:;@#%+*/=!?']|{}))", escape);
  const std::string atom = fmt::format(R"([^\\*+?()[\]{{}}|^$]|{}|\[\^?{}+-?\])", escape, in_class);
  const std::string count = R"((?:[*+?]\??|\{\d{1,2},?\}|\{[01],[1-9]\d{0,2}\}|\{\d,[1-9]\d{1,2}\})?)";
  const std::string flat = fmt::format("(?:(?:{}){}|[|^$])*", atom, count);
  return fmt::format(R"({0}(?:\((?:\?:)?{0}\){1}{0})*)", flat, count);
}

}  // namespace

std::optional<std::string_view> format_regex(std::string_view name) {
  static const Formats formats = [] {
    Formats all{{"uuid", "[0-9A-Fa-f]{8}(?:-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}"},
                {"regex", simple_regexes()}};
    // Pydantic's own.
    for (const std::string_view name : {"uuid1", "uuid3", "uuid4", "uuid5", "uuid7"})
      all[name] =
          fmt::format("{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-[89ABab]{0}{{3}}-{0}{{12}}", "[0-9A-Fa-f]", name.back());
    add_times(all);
    add_addresses(all);
    add_references(all);
    return all;
  }();
  const auto found = formats.find(name);
  return found == formats.end() ? std::nullopt : std::optional<std::string_view>(found->second);
}

}  // namespace turing::schema
