#include "text/jinja/template.hpp"

#include <fstream>
#include <random>
#include <thread>

#include "base/text.hpp"
#include "support/errors.hpp"
#include "text/bracketed.hpp"
#include "text/jinja/unicode.hpp"
#include "text/jinja/value.hpp"

namespace turing::jinja {
namespace {

constexpr Limits kTight{.steps = 1'000'000, .text_bytes = 1 << 20, .memory_bytes = 16 << 20};

// `text` is the caller's.
MarkedText render(std::string_view source, std::string_view text = "", const Limits& limits = {}) {
  Dict variables;
  variables.set(Value::plain("text"), Text(text, true));
  variables.set(Value::plain("numbers"), List{3, 1, 2});
  return Template(source).render(variables, limits);
}

std::string repeated(std::string_view piece, int times) {
  std::string text;
  while (times-- > 0) text += piece;
  return text;
}

TEST(Marks, FollowTheCallersBytes) {
  const std::pair<const char*, const char*> cases[] = {
      {"{{ '(' + text ~ ')' }}", "(« é<b »)"},
      {"{{ text + text }}{{ text * 2 }}", "« é<b  é<b  é<b  é<b »"},
      {"{{ ('ab' + text)[1:4] }}|{{ ('ab' + text)[3] }}|{{ ('a' + text)[2::-1] }}", "b« é»|«é»|«é »a"},
      {"{{ ('a' + text + 'c').split('<')|join('+') }}", "a« é»+«b »c"},
      {"{{ (text + 'c').rsplit()|join('+') }}", "«é<b»+c"},
      {"{{ '+'.join(text.partition('<')) }}", "« é»+«<»+«b »"},
      {"{{ (text + '\n' + text)|indent(1) }}", "« é<b »\n « é<b »"},
      {"{{ text|replace('<', '!') }}{{ '[x]'.replace('x', text) }}", "« é»!«b »[« é<b »]"},
      {"{{ (' a' + text)|trim|upper }}", "A« É<B»"},
      {"{{ (text|trim).center(5, '.') }}", ".«é<b»."},
      {"{{ {text: ['a' + text]}|tojson(ensure_ascii=true) }}", R"({"« \u00e9<b »": ["a« \u00e9<b »"]})"},
      {"{{ [text, 'a'] }}", "['« é<b »', 'a']"},
      {"{{ text + '<'|safe }}", "« é&lt;b »<"},
      {"{{ '(%s)' % text }}{{ '({:>6})'.format(text) }}", "(« é<b »)( « é<b »)"},
      {"{{ (text + '%s') % 1 }}{{ (text + '{}').format(2) }}", "« é<b »1« é<b »2"},
      {"{{ strftime_now('a' + text + '%%') }}", "a« é<b »%"},
      {"{% for c in 'a' + text|trim %}{{ c }},{% endfor %}", "a,«é»,«<»,«b»,"},
      {"{% macro m(x) %}({{ x }}){% endmacro %}{{ m(text)[:3] }}", "(« é»"},
      {"{% set x | lower %}A{{ text }}{% endset %}{{ x }}", "a« é<b »"},
      {"{% set a = 'a' + text %}{% set b = a + text %}{{ a }}.{{ a + '!' }}", "a« é<b ».a« é<b »!"},
      {"{{ text[:0] }}{{ text|length }}", "5"},
  };
  for (const auto& [source, expected] : cases)
    EXPECT_EQ(bracketed(render(source, " é<b ")), expected) << source;
}

TEST(Errors, NameTheLineAndTheCause) {
  EXPECT_FAILS(Template("a\r\n{% if x %}\n{% endfor %}"), "template line 3: unexpected 'endfor'");
  EXPECT_FAILS(Template("\n{{ x|sparkle }}\n\n."), "template line 2: the filter 'sparkle' is not supported");
  EXPECT_FAILS(Template("{% extends 'base' %}"), "the tag 'extends' is not supported");
  EXPECT_FAILS(Template("{% for x in y %}"), "expected 'endfor', but the template ends");
  EXPECT_FAILS(Template("\xFF"), "not valid UTF-8");
  EXPECT_FAILS(render("\n\n{{ user.name }}"), "template line 3: 'user' is undefined");
  EXPECT_FAILS(render("{{ 'a' + none }}"), "cannot apply '+' to a string and none");
  EXPECT_FAILS(render("{{ numbers.append(1) }}"), "'append' would change a list");
  EXPECT_FAILS(render("{{ text.swapcase() }}"), "the method 'swapcase' is not supported");
  EXPECT_FAILS(render("{{ lipsum() }}"), "the function 'lipsum' is not supported");
  EXPECT_FAILS(render("{{ numbers|select }}"), "printing a generator is not supported");
  EXPECT_FAILS(render("{{ raise_exception('one\ntwo' + 'é' * 999) }}"),
               "one two" + repeated("é", 293) + "...");
}

TEST(Limits, BoundTheSource) {
  EXPECT_EQ(render(std::string(kMaxSourceBytes, 'a')).text.size(), kMaxSourceBytes);
  EXPECT_FAILS(Template(std::string(kMaxSourceBytes + 1, 'a')), "larger than 1048576 bytes");
  EXPECT_FAILS(Template(repeated("{% if x %}", 5000)), "nesting is more than 100 deep");
  const std::pair<const char*, const char*> nests[] = {
      {"(", ")"},    {"[", "]"},        {"{1:", "}"}, {"f(", ")"},  {"x[", "]"},
      {"x|f(", ")"}, {"x is f [", "]"}, {"-", ""},    {"not ", ""}, {"1 if 1 else ", ""},
  };
  for (const auto& [opening, closing] : nests) {
    const std::string source = "{{ " + repeated(opening, 5000) + "1" + repeated(closing, 5000) + " }}";
    EXPECT_FAILS(render(source), "nesting is more than 100 deep") << opening;
  }
  for (const char* link : {"+1", ".a", "|e", "()", " or 1", " if 1"}) {
    EXPECT_FAILS(Template("{{ x" + repeated(link, 5000) + " }}"), "more than 500 deep") << link;
  }
  EXPECT_EQ(render("{{ 0" + repeated("+1", 400) + " }}").text, "400");
  EXPECT_EQ(render("{% if 0 %}" + repeated("{% elif 0 %}", 5000) + "{% else %}a{% endif %}").text, "a");
}

TEST(Limits, BoundRecursion) {
  EXPECT_FAILS(render("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}"), "recursion is more than 2000 deep");
  EXPECT_FAILS(render("{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}"), "recursion is more than");
  EXPECT_FAILS(render("{{ 'a'|map(*['map'] * 99999)|list }}"), "'map' cannot map");
  for (const char* wrapped : {"[s.x]", "{1: s.x}", "[s.x].count"}) {
    EXPECT_FAILS(render(fmt::format("{{% set s = namespace(x=1) %}}{{% for i in range(999) %}}"
                                    "{{% set s.x = {} %}}{{% endfor %}}",
                                    wrapped)),
                 "nested more than 256 deep");
  }
}

TEST(Limits, BoundSizes) {
  EXPECT_FAILS(render("{{ range(10 ** 30) }}"), "a range is longer than 100000");
  EXPECT_FAILS(render("{{ 2 ** (10 ** 30) }}"), "more than 120 bits");
  for (const char* huge :
       {"'ab' * 2 ** 63", "'a'|center(10 ** 12)", "'a\nb'|indent(10 ** 12)", "'%9999999999d' % 1",
        "[1]|tojson(indent=10 ** 12)", "'{:09999999999}'.format(1)", "'1'.zfill(10 ** 12)"}) {
    EXPECT_FAILS(render(fmt::format("{{{{ {} }}}}", huge)), "text grows past 67108864 bytes") << huge;
  }
  EXPECT_FAILS(render("{% for i in range(9999) %}{{ text }}{% endfor %}", repeated("a", 999), kTight),
               "text grows");
  EXPECT_FAILS(render("{{ [1] * 10 ** 12 }}", "", kTight), "more than 16777216 bytes of memory");
  EXPECT_FAILS(render("{{ ([text] * 99)|map('trim')|list }}", repeated("a", 200'000), kTight),
               "bytes of memory");
  EXPECT_EQ(render("{{ [] * 10 ** 12 }}{{ '' * 10 ** 12 }}").text, "[]");
}

TEST(Limits, BoundSteps) {
  const std::string doubling =
      "{% set s = namespace(x=1) %}{% for i in range(99) %}{% set s.x = (s.x, s.x) %}{% endfor %}";
  for (const std::string& source : {
           std::string("{% set r = range(9999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}"),
           std::string("{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n }}{% endmacro %}{{ m(99) }}"),
           std::string("{% set s = text * 999 %}{% for i in range(9999) if 'b' in s %}{% endfor %}"),
           doubling + "{{ s.x == s.x }}",
           doubling + "{{ {s.x: 1, s.x: 2} }}",
       }) {
    EXPECT_FAILS(render(source, repeated("a", 999), kTight), "more than 1000000 steps") << source;
  }
}

// Copying what is gathered at each turn would cost 150 million steps.
TEST(Limits, GatheringTextIsLinear) {
  const char* source =
      "{% set s = namespace(all='') %}{% for i in range(10000) %}{% set s.all = s.all + '<' + text + '>' %}"
      "{% endfor %}{{ s.all }}";
  EXPECT_EQ(render(source, repeated("a", 30), kTight).quoted.size(), 10'000);
}

TEST(Template, FreesCycles) {
  const char* source =
      "{% set s = namespace() %}{% set s.self = [s, text, held] %}{% macro m() %}{% endmacro %}{% set s.m = "
      "m %}"
      "{% for x in [s, held] if s recursive %}{% set s.loop = loop %}{% set kept = held %}"
      "{% macro n() %}{% endmacro %}{{ loop.changed(loop) }}{% endfor %}{% set kept = held %}{{ "
      "s.loop.length }}";
  // A value that a cycle kept alive would still be charged to this budget.
  const Budget budget({.memory_bytes = 3 << 20});
  for (int round = 0; round < 4; ++round) {
    Dict variables;
    variables.set(Value::plain("held"), Text(std::string(1 << 20, 'a')));
    EXPECT_EQ(Template(source).render(variables).text, "TrueFalse2");
  }
}

TEST(Template, IsSharedByThreads) {
  const Template shared("{% for i in range(2000) %}{{ ('a' ~ i ~ text)[-1] }}{% endfor %}");
  std::vector<std::jthread> threads;
  for (const char* letter : {"x", "y", "z"}) {
    threads.emplace_back([&shared, letter] {
      Dict variables;
      variables.set(Value::plain("text"), Value::plain(letter));
      EXPECT_EQ(shared.render(variables).text, repeated(letter, 2000));
    });
  }
}

// Cuts the snippets at word boundaries, so that many mutants still parse.
std::vector<std::vector<std::string>> snippet_words() {
  std::vector<std::vector<std::string>> snippets;
  std::ifstream file(SNIPPETS_PATH);
  const auto is_word = [](char c) { return std::isalnum(c & 0xFF) || c == '_' || (c & 0x80); };
  for (std::string line; std::getline(file, line);) {
    if (line.find('{') == std::string::npos) continue;
    auto& words = snippets.emplace_back();
    for (const char c : line) {
      if (words.empty() || !is_word(c) || !is_word(words.back().back())) words.emplace_back();
      words.back() += c;
    }
  }
  return snippets;
}

// Longer runs: --gtest_repeat=N --gtest_shuffle, which changes the seed each time.
TEST(Fuzz, MutantsRenderOrFailByName) {
  const auto snippets = snippet_words();
  ASSERT_GT(snippets.size(), 100);
  std::mt19937 random(GTEST_FLAG_GET(shuffle) ? testing::UnitTest::GetInstance()->random_seed() : 1);
  const auto pick = [&](const auto& choices) -> const auto& {
    return choices[random() % std::size(choices)];
  };
  const char* edges[] = {"0",  "-1", "99999999999999999999", "1e308", "''", "text", "none", "loop",
                         "[]", "\n"};
  int rendered = 0;
  for (int round = 0; round < 10'000; ++round) {
    std::vector<std::string> words = pick(snippets);
    for (int edits = 1 + random() % 3; edits > 0; --edits) {
      std::string& word = words[random() % words.size()];
      switch (random() % 4) {
        case 0: word.clear(); break;
        case 1: word = pick(edges); break;
        case 2: word = pick(pick(snippets)); break;
        default: word = pick(words);
      }
    }
    std::string source = "{% set people = [{'name': text}] %}{% set schema = {'type': text} %}";
    for (const std::string& word : words) source += word;
    try {
      const MarkedText result = render(source, " Größe <b>\n🙂", {20'000, 1 << 16, 1 << 20});
      ASSERT_TRUE(is_utf8(result.text)) << source;
      size_t earliest = 0;
      for (const MarkedText::Range range : result.quoted) {
        ASSERT_TRUE(earliest <= range.begin && range.begin < range.end && range.end <= result.text.size())
            << source;
        earliest = range.end;
      }
      ++rendered;
    } catch (const Error& error) {
      const std::string_view message = error.what();
      ASSERT_TRUE(message.starts_with("template line ") && is_utf8(message)) << source;
      ASSERT_EQ(message.find('\n'), std::string_view::npos) << source;
    }
  }
  EXPECT_GT(rendered, 1000);
}

}  // namespace
}  // namespace turing::jinja
