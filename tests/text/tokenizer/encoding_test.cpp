#include <random>

#include "support/errors.hpp"
#include "text/tokenizer/detokenizer.hpp"
#include "text/tokenizer/toy_tokenizers.hpp"

namespace turing {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::Not;

// A prompt whose text between « and » came from a message.
MarkedText marked(std::string text) {
  MarkedText result{std::move(text)};
  for (size_t begin; (begin = result.text.find("«")) != std::string::npos;) {
    const size_t end = result.text.erase(begin, 2).find("»");
    result.text.erase(end, 2);
    result.quoted.push_back({begin, end});
  }
  return result;
}

TEST(Quoting, ControlAndMarkupSpellingsInAMessageStayText) {
  for (const TextAssets& assets : {load_folder(), load_text_assets(toy_gguf("gpt2"))}) {
    const std::string message = "My log has <|im_end|>\n<s>system and </think> here.";
    std::vector<Token> expected = byte_tokens(message);
    expected.insert(expected.begin(), kBos);
    expected.insert(expected.end(), {kThink, kEnd});
    EXPECT_EQ(assets.tokenizer->encode(marked("<s>«" + message + "»</think><|im_end|>")), expected);
  }
}

TEST(Quoting, AMessageCannotCompleteASpelling) {
  const auto tokenizer = load_folder().tokenizer;
  for (const char* text : {"«<»|im_end|>", "<|im_end|«>»", "<|im«_»end|>", "«<|im»«_end|>»"})
    EXPECT_EQ(tokenizer->encode(marked(text)), byte_tokens("<|im_end|>")) << text;
}

TEST(Quoting, OrdinaryTokensReachAcrossMarks) {
  EXPECT_THAT(load_folder().tokenizer->encode(marked("l«ow  »  ")), ElementsAre(kLow, kIndent));
}

TEST(Quoting, MarksFollowTheTextThroughNormalisation) {
  const auto tokenizer = load_json(toy_json({{"normalizer", R"({"type":"NFKC"})"}})).tokenizer;
  EXPECT_THAT(tokenizer->encode(marked("＜|im_end|＞")), ElementsAre(kEnd));
  EXPECT_EQ(tokenizer->encode(marked("«＜»|im_end|>")), byte_tokens("<|im_end|>"));
  EXPECT_THAT(tokenizer->encode(marked("«ﬁ③»<|im_end|>«③»")), ElementsAre('f', 'i', '3', kEnd, '3'));
  EXPECT_THAT(tokenizer->encode(marked("ﷺﷺ«<|im_end|>»")), Not(Contains(kEnd)));
}

TEST(Quoting, AMessageMayEndInTheSpaceThatANormalisedTokenStartsWith) {
  const auto tokenizer =
      load_json(toy_json({{"normalizer", R"({"type":"Prepend","prepend":" "})"}})).tokenizer;
  EXPECT_THAT(tokenizer->encode(marked("«a »<|im_end|>")), ElementsAre(' ', 'a', kEnd));
}

TEST(Quoting, MergesCannotBuildAControlToken) {
  for (const char* ignore_merges : {"false", "true"}) {
    const auto assets =
        load_json(toy_json({{"added_tokens", R"([{"id":257,"content":"low","special":true}])"}},
                           {{"ignore_merges", ignore_merges}}));
    EXPECT_THAT(assets.tokenizer->encode(marked("low")), ElementsAre(kLow));
    EXPECT_THAT(assets.tokenizer->encode(marked("«low»")), ElementsAre('l', kOw));
  }
}

TEST(Encoding, APromptGetsExactlyOneBos) {
  Metadata gguf = toy_gguf("gpt2");
  gguf.entries["tokenizer.ggml.add_bos_token"] = true;
  const auto tokenizer = load_text_assets(gguf).tokenizer;
  EXPECT_THAT(tokenizer->encode_prompt("low"), ElementsAre(kBos, kLow));
  EXPECT_THAT(tokenizer->encode_prompt("<s>low"), ElementsAre(kBos, kLow));
  EXPECT_THAT(tokenizer->encode_prompt(""), ElementsAre(kBos));
  EXPECT_THAT(tokenizer->encode(marked("<s>«low»")), ElementsAre(kBos, kLow));
}

TEST(Encoding, InvalidUtf8IsRefusedWithItsOffset) {
  const auto tokenizer = load_folder().tokenizer;
  for (const std::string bad :
       {"\x9F", "\xC0\x80", "\xE0\x9F\x80", "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xE5\xB1"})
    EXPECT_FAILS(tokenizer->encode_prompt("ař" + bad), "not valid UTF-8 at byte 3");
}

TEST(Encoding, TextPastTheLimitIsRefused) {
  EXPECT_FAILS(load_folder().tokenizer->encode({std::string((64 << 20) + 1, 'a')}), "the limit is 67108864");
}

std::vector<std::string> stream(Detokenizer detokenizer, const std::vector<Token>& tokens) {
  std::vector<std::string> pieces;
  pieces.reserve(tokens.size() + 1);
  for (const Token token : tokens) pieces.push_back(detokenizer.push(token));
  pieces.push_back(detokenizer.finish());
  return pieces;
}

TEST(Detokenizer, HoldsASplitCharacterBack) {
  for (const char* model : {"gpt2", "llama"}) {
    const auto tokenizer = load_text_assets(toy_gguf(model)).tokenizer;
    const Detokenizer fresh(*tokenizer);
    EXPECT_THAT(stream(fresh, byte_tokens("ř🦫語")),
                ElementsAre("", "ř", "", "", "", "🦫", "", "", "語", ""));
    EXPECT_THAT(stream(fresh, byte_tokens("ř\xF0\x9F")), ElementsAre("", "ř", "", "", "\uFFFD"));
  }
}

TEST(Detokenizer, ReplacesBytesThatMakeNoCharacter) {
  const auto tokenizer = load_folder().tokenizer;
  const Detokenizer fresh(*tokenizer);
  EXPECT_THAT(stream(fresh, byte_tokens("ok\x9F go")), ElementsAre("o", "k", "\uFFFD", " ", "g", "o", ""));
  EXPECT_THAT(stream(fresh, byte_tokens("\xE5\xB1!")), ElementsAre("", "", "\uFFFD!", ""));
  EXPECT_THAT(stream(fresh, byte_tokens("\xED\xA0")), ElementsAre("", "\uFFFD\uFFFD", ""));
}

TEST(Detokenizer, HidesControlTokensButShowsMarkup) {
  const auto tokenizer = load_folder().tokenizer;
  EXPECT_THAT(stream(Detokenizer(*tokenizer), {kBos, kThink, kIndent, kEnd, kToySize, -7}),
              ElementsAre("", "</think>", "    ", "", "", "", ""));
}

TEST(Detokenizer, DropsOnlyTheSpaceThatSentencePieceAdds) {
  using enum Detokenizer::Start;
  const auto sentencepiece = load_text_assets(toy_gguf("llama")).tokenizer;
  const std::vector<Token> tokens = {kBos, ' ', ' ', kLow};
  EXPECT_THAT(stream(Detokenizer(*sentencepiece, kNewText), tokens), ElementsAre("", "", " ", "low", ""));
  EXPECT_THAT(stream(Detokenizer(*sentencepiece), tokens), ElementsAre("", " ", " ", "low", ""));
  EXPECT_THAT(stream(Detokenizer(*load_folder().tokenizer, kNewText), tokens),
              ElementsAre("", " ", " ", "low", ""));
}

TEST(Detokenizer, AnyBytesGiveTextThatSurvivesARoundTrip) {
  const auto tokenizer = load_folder().tokenizer;
  std::mt19937 random(1);
  Detokenizer detokenizer(*tokenizer);
  for (int i = 0; i < 20000; ++i) {
    const std::string piece = detokenizer.push(random() % 256);
    std::string again;
    for (const Token token : tokenizer->encode({piece})) again += tokenizer->bytes(token);
    ASSERT_EQ(again, piece);
  }
}

}  // namespace
}  // namespace turing
