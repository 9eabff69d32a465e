#include <cmath>
#include <cstdlib>
#include <random>

#include "support/errors.hpp"
#include "text/tokenizer/toy_tokenizers.hpp"

namespace turing {
namespace {

using testing::ElementsAre;
using testing::Pair;

struct BadField {
  const char* name;
  const char* value;
  const char* cause;
};

TEST(TokenizerJson, ReadsMergesInBothForms) {
  for (const char* merges : {R"(["o w","l ow"])", R"([["o","w"],["l","ow"]])"}) {
    const auto assets = load_json(toy_json({}, {{"merges", merges}}));
    EXPECT_THAT(assets.tokenizer->encode({"low owl"}), ElementsAre(kLow, ' ', kOw, 'l'));
  }
}

TEST(TokenizerJson, RefusesUnknownStepsByName) {
  for (const BadField& bad : std::initializer_list<BadField>{
           {"normalizer", R"({"type":"Nmt"})", R"(tokenizer.json: the normalizer "Nmt")"},
           {"normalizer", R"({"type":"Precompiled","precompiled_charsmap":"CAAAAAAA"})", "truncated"},
           {"normalizer", R"({"type":"Precompiled","precompiled_charsmap":"*"})", "not base64"},
           {"pre_tokenizer", R"({"type":"Sequence","pretokenizers":[{"type":"New\n"}]})", R"("New?")"},
           {"pre_tokenizer", R"({"type":"Punctuation","behavior":"Odd"})", "Odd"},
           {"pre_tokenizer", R"({"type":"Metaspace","replacement":""})", "replacement"},
           {"post_processor", R"({"type":"Novel"})", "Novel"},
           {"post_processor", R"({"type":"TemplateProcessing","single":[]})", "leaves the text out"},
           {"decoder", R"({"type":"CTC"})", "CTC"},
           {"added_tokens", R"([{"id":4000000000,"content":"a"}])", R"("id" is 4000000000)"},
           {"added_tokens", R"([{"id":3}])", R"("content" is missing)"},
           {"model", "null", R"("model" is missing)"}})
    EXPECT_FAILS(load_json(toy_json({{bad.name, bad.value}})), bad.cause);
}

TEST(TokenizerJson, RefusesABadModelByName) {
  for (const BadField& bad :
       std::initializer_list<BadField>{{"type", R"("WordLevel")", "WordLevel"},
                                       {"dropout", "0.1", "dropout"},
                                       {"end_of_word_suffix", R"("</w>")", "end_of_word_suffix"},
                                       {"vocab", "{}", "0 tokens"},
                                       {"vocab", "[]", R"("vocab" is not an object)"},
                                       {"vocab", R"({"a":1,"b":1})", "share id 1"},
                                       {"merges", R"(["w o"])", R"(merge 0 needs "wo")"},
                                       {"merges", R"(["ow"])", "not a pair"},
                                       {"merges", R"([["o","w","l"]])", "not a pair"}})
    EXPECT_FAILS(load_json(toy_json({}, {{bad.name, bad.value}})), bad.cause);
}

std::string splitting_at(const std::string& regex) {
  return toy_json({{"pre_tokenizer", R"({"type":"Split","pattern":{"Regex":")" + regex + "\"}}"}});
}

TEST(TokenizerJson, RefusesPatternsThatPcre2WouldReadDifferently) {
  for (const char* regex : {R"(\\h)", R"(\\w+)", "[a[b]]", "[a-z&&b]", "a{2}+", "a{,2}", "(?m:.)", "(*ANY)a"})
    EXPECT_FAILS(load_json(splitting_at(regex)), "is not supported");
  EXPECT_FAILS(load_json(splitting_at("(a")), "is not valid");
}

TEST(TokenizerJson, RunawayStepsEndInAnError) {
  EXPECT_FAILS(load_json(splitting_at("(a+)+[bc]")).tokenizer->encode({std::string(60, 'a')}), "gave up");
  const std::string grow = R"({"type":"Replace","pattern":{"String":"a"},"content":"aaaaaaaa"})";
  const std::string steps = fmt::format(R"({{"type":"Sequence","normalizers":[{0},{0},{0}]}})", grow);
  EXPECT_FAILS(load_json(toy_json({{"normalizer", steps}})).tokenizer->encode({"a"}), "the normalizer makes");
}

TEST(Folder, NamesAMissingOrBrokenFile) {
  EXPECT_FAILS(load_text_assets(TemporaryFolder().path()), "tokenizer.json");
  for (const std::string& text : {std::string(), toy_json().substr(0, 900), std::string(20000, '[')})
    EXPECT_FAILS(load_json(text), "tokenizer.json is not valid JSON");
  EXPECT_FAILS(load_folder({{"tokenizer_config.json", "[]"}}), "tokenizer_config.json");
  EXPECT_FAILS(load_folder({{"chat_template.jinja", "ab\xFF"}}),
               "chat_template.jinja is not valid UTF-8 at byte 2");
}

TEST(Folder, ReadsFilesAsWindowsSavesThem) {
  const auto assets = load_folder(
      {{"tokenizer.json", "\uFEFF" + toy_json() + "\r\n"}, {"chat_template.jinja", "\uFEFFone\r\ntwo"}});
  EXPECT_EQ(assets.tokenizer->size(), kToySize);
  EXPECT_EQ(assets.chat_template, "one\ntwo");
}

TEST(Folder, TheConfigurationNamesAndAddsTokens) {
  const auto assets =
      load_folder({{"special_tokens_map.json", R"({"eos_token":"<s>"})"}, {"tokenizer_config.json", R"({
    "model_max_length": 1000000000000000019884624838656, "add_bos_token": true, "unk_token": null,
    "bos_token": {"content": "<s>"}, "eos_token": "<|new|>", "pad_token": "!",
    "added_tokens_decoder": {"263": {"content": "<|new|>", "special": true}}})"}});
  EXPECT_THAT(assets.special_tokens,
              ElementsAre(Pair("bos_token", "<s>"), Pair("eos_token", "<|new|>"), Pair("pad_token", "!")));
  EXPECT_THAT(assets.end_tokens, ElementsAre(263));
  EXPECT_THAT(assets.tokenizer->encode_prompt("!<|new|>"), ElementsAre(kBos, '!', 263));
  EXPECT_FALSE(assets.tokenizer->is_control('!'));
  EXPECT_EQ(assets.tokenizer->bytes(262), "");
}

TEST(Folder, OlderModelsNameTokensInTheMap) {
  const auto assets = load_folder({{"tokenizer_config.json", R"({"eos_token":"<s>"})"},
                                   {"special_tokens_map.json", R"({"eos_token":{"content":"<|im_end|>"}})"}});
  EXPECT_THAT(assets.end_tokens, ElementsAre(kEnd));
}

TEST(Folder, ATemplatesOwnFileComesFirst) {
  std::map<std::string, std::string> files = {{"tokenizer_config.json", R"({"chat_template": [
    {"name": "tool_use", "template": "T"}, {"name": "default", "template": "A"}, {"name": "rag", "template": "R"}]})"}};
  EXPECT_EQ(load_folder(files).chat_template, "A");
  EXPECT_EQ(load_folder(files).tool_chat_template, "T");
  files["chat_template.json"] = R"({"chat_template": "B"})";
  EXPECT_EQ(load_folder(files).chat_template, "B");
  files["chat_template.jinja"] = "C";
  EXPECT_EQ(load_folder(files).chat_template, "C");
  EXPECT_EQ(load_folder().chat_template, "");
}

TextAssets load_gguf_with(const std::string& model, const std::string& key, Metadata::Value value) {
  Metadata gguf = toy_gguf(model);
  gguf.entries["tokenizer.ggml." + key] = std::move(value);
  return load_text_assets(gguf);
}

TEST(GgufVocabulary, EndTokensAreTheNamedAndTheUsualOnes) {
  EXPECT_THAT(load_gguf_with("gpt2", "eos_token_id", int64_t{kBos}).end_tokens, ElementsAre(kBos, kEnd));
  const auto assets = load_gguf_with("gpt2", "eom_token_id", int64_t{kThink});
  EXPECT_THAT(assets.end_tokens, ElementsAre(kEnd, kThink));
  EXPECT_TRUE(assets.tokenizer->is_control(kThink));
  EXPECT_THAT(assets.special_tokens, ElementsAre(Pair("bos_token", "<s>"), Pair("eos_token", "<|im_end|>")));
}

TEST(GgufVocabulary, SentencePiecePutsASpaceAfterEachControlToken) {
  EXPECT_THAT(load_text_assets(toy_gguf("llama")).tokenizer->encode_prompt("low<|im_end|>ow"),
              ElementsAre(kBos, ' ', kLow, kEnd, ' ', kOw));
}

TEST(GgufVocabulary, SentencePieceDoublesASpaceOnlyAtTheStart) {
  EXPECT_THAT(load_text_assets(toy_gguf("llama")).tokenizer->encode({" low<|im_end|> ow"}),
              ElementsAre(' ', ' ', kLow, kEnd, ' ', kOw));
}

TEST(GgufVocabulary, Phi3sMarksTakeTheWhiteSpaceAfterThem) {
  Metadata gguf = toy_gguf("llama");
  const auto encode = [&](const std::string& text) {
    return load_text_assets(gguf).tokenizer->encode({text});
  };
  EXPECT_THAT(encode("<|im_end|>\now"), ElementsAre(kEnd, ' ', '\n', kOw));
  gguf.entries["general.architecture"] = std::string("phi3");
  EXPECT_THAT(encode("<|im_end|>\now"), ElementsAre(kEnd, ' ', kOw));
  EXPECT_THAT(encode("<s>\now"), ElementsAre(kBos, ' ', '\n', kOw));
}

TEST(GgufVocabulary, ByteLevelAddsNoSpace) {
  EXPECT_THAT(load_gguf_with("gpt2", "add_space_prefix", true).tokenizer->encode({"low"}), ElementsAre(kLow));
}

TEST(GgufVocabulary, KnowsAnEarlyLlama3ByItsBos) {
  Metadata gguf = toy_gguf("gpt2");
  gguf.entries.erase("tokenizer.ggml.token_type");
  gguf.entries.erase("tokenizer.ggml.pre");
  EXPECT_FAILS(load_text_assets(gguf), "tokenizer.ggml.pre is missing");
  auto& tokens = std::get<std::vector<std::string>>(gguf.entries["tokenizer.ggml.tokens"]);
  tokens.resize(128000);
  tokens.emplace_back("<|begin_of_text|>");
  EXPECT_THAT(load_text_assets(gguf).tokenizer->encode_prompt("low"), ElementsAre(kBos, kLow));
}

TEST(GgufVocabulary, RefusesBadFieldsByName) {
  EXPECT_FAILS(load_text_assets(Metadata()), "tokenizer.ggml.model is missing");
  EXPECT_FAILS(load_text_assets(toy_gguf("rwkv")), R"(tokenizer.ggml.model is "rwkv")");
  EXPECT_FAILS(load_gguf_with("gpt2", "pre", std::string("novel")), R"(tokenizer.ggml.pre is "novel")");
  EXPECT_FAILS(load_gguf_with("gpt2", "eos_token_id", int64_t{kToySize}), "eos_token_id is 262");
  EXPECT_FAILS(load_gguf_with("gpt2", "token_type", std::vector<int64_t>{1}), "1 entries for 262 tokens");
  EXPECT_FAILS(load_gguf_with("gpt2", "merges", true), "merges has the wrong type");
  EXPECT_FAILS(load_gguf_with("llama", "scores", std::vector<double>(kToySize, NAN)), "NaN");
}

// Damaged input either loads and works or fails with one line. TURING_FUZZ_ROUNDS asks for a longer run.
template <class Load>
void fuzz(const Load& load_damaged) {
  const char* asked = std::getenv("TURING_FUZZ_ROUNDS");
  const int rounds = asked != nullptr ? std::stoi(asked) : 500;
  std::mt19937 random(7);
  int loaded = 0;
  for (int round = 0; round < rounds; ++round) {
    try {
      const TextAssets assets = load_damaged(random);
      ++loaded;
      const MarkedText text = {"<s> low owl  ﬁ山\n123 <|im_end|>e\u0301" + std::string(80, 'o'), {{4, 12}}};
      for (const Token token : assets.tokenizer->encode(text)) ASSERT_LT(token, assets.tokenizer->size());
    } catch (const Error& error) {
      ASSERT_EQ(std::string_view(error.what()).find('\n'), std::string_view::npos) << error.what();
    }
  }
  EXPECT_GT(loaded, rounds / 20);
  EXPECT_LT(loaded, rounds);
}

void damage(std::string& text, std::mt19937& random) {
  static constexpr std::string_view kPieces[] = {"",  "0", "9", "-",    "\"", "\\\\", "[",    "(",   "*",
                                                 "|", "{", " ", "\xFF", "▁",  "山",   "null", "true"};
  text.replace(random() % (text.size() + 1), random() % 3, kPieces[random() % std::size(kPieces)]);
}

TEST(Fuzz, Folder) {
  const std::map<std::string, std::string> parts = {
      {"normalizer", R"({"type":"Sequence","normalizers":[{"type":"NFKC"},{"type":"Prepend","prepend":"▁"},
         {"type":"Replace","pattern":{"Regex":" +|\\u0061"},"content":"▁"}]})"},
      {"pre_tokenizer", R"({"type":"Sequence","pretokenizers":[{"type":"Metaspace","replacement":"▁"},
         {"type":"Split","pattern":{"Regex":"(?i:'s)|[^\\s\\p{L}]?\\p{Han}+|\\d{1,3}|\\s+(?!\\S)|\\x{41}"}}]})"},
      {"post_processor",
       R"({"type":"TemplateProcessing","single":[{"SpecialToken":{"id":"s"}},{"Sequence":{}}],
         "special_tokens":{"s":{"ids":[8]}}})"},
      {"decoder", R"({"type":"Replace","pattern":{"String":"▁"},"content":" "})"},
      {"added_tokens", R"([{"id":8,"content":"<s>","special":true,"lstrip":true,"rstrip":true},
         {"id":9,"content":"owl","single_word":true}])"},
      {"model", R"({"vocab":{"?":0,"l":1,"o":2,"w":3,"ow":4,"low":5,"▁":6,"<0x0A>":7},"unk_token":"?",
         "merges":["o w",["l","ow"]],"byte_fallback":true})"},
      {"config",
       R"({"bos_token":"<s>","add_bos_token":true,"chat_template":[{"name":"default","template":"t"}],
         "added_tokens_decoder":{"10":{"content":"<e>"}},"model_max_length":1000000000000000019884624838656})"}};
  fuzz([&](std::mt19937& random) {
    auto damaged = parts;
    damage(std::next(damaged.begin(), random() % damaged.size())->second, random);
    const std::string config = damaged.extract("config").mapped();
    return load_folder({{"tokenizer.json", toy_json(damaged)}, {"tokenizer_config.json", config}});
  });
}

TEST(Fuzz, EncoderFolder) {
  const std::map<std::string, std::string> parts = {
      {"normalizer", R"({"type":"Sequence","normalizers":[{"type":"Strip"},{"type":"BertNormalizer"}]})"},
      {"pre_tokenizer", R"({"type":"BertPreTokenizer"})"},
      {"post_processor", R"({"type":"RobertaProcessing","sep":["?",0],"cls":["l",1]})"},
      {"decoder", R"({"type":"WordPiece","prefix":"##"})"}};
  const char* models[] = {
      R"({"vocab":{"?":0,"l":1,"o":2,"##o":3,"##ow":4},"unk_token":"?","continuing_subword_prefix":"##","max_input_chars_per_word":9})",
      R"({"unk_id":0,"vocab":[["?",0],["l",-1.5],["o",-2],["ow",-3],["山",-9]]})"};
  fuzz([&](std::mt19937& random) {
    auto damaged = parts;
    damaged["model"] = models[random() % 2];
    damage(
        random() % 2 == 0 ? damaged["model"] : std::next(damaged.begin(), random() % damaged.size())->second,
        random);
    return load_json(toy_json(damaged));
  });
}

// A trie of 256 units that replaces "o" by "w", with one of the units on that path damaged.
TEST(Fuzz, CharacterMap) {
  fuzz([](std::mt19937& random) {
    std::vector<uint32_t> words(1 + 256 + 1);
    words.front() = 256 * sizeof(uint32_t);
    words[1 + 'o'] = ('o' ^ 1) << 10 | 0x100 | 'o';
    words[1 + 1] = 1U << 31;
    words.back() = 'w';
    const size_t used[] = {0, 1, 2, 1 + 'o', words.size() - 1};
    words[used[random() % std::size(used)]] ^= 1U << random() % 32;
    const auto* bytes = reinterpret_cast<const uint8_t*>(words.data());
    Metadata gguf = toy_gguf("t5");
    gguf.entries["tokenizer.ggml.precompiled_charsmap"] =
        std::vector<int64_t>(bytes, bytes + words.size() * sizeof(uint32_t));
    return load_text_assets(gguf);
  });
}

TEST(Fuzz, GgufVocabulary) {
  fuzz([](std::mt19937& random) {
    Metadata gguf = toy_gguf(std::array{"gpt2", "llama", "bert", "t5"}[random() % 4]);
    const auto any_of = [&](auto& list) -> auto& {
      return list[random() % 2 == 0 ? random() % list.size() : list.size() - 1 - random() % 2];
    };
    for (int i = 0; i < 3; ++i) {
      Metadata::Value& value = std::next(gguf.entries.begin(), random() % gguf.entries.size())->second;
      if (auto* id = std::get_if<int64_t>(&value)) *id = static_cast<int64_t>(random() % 300) - 10;
      if (auto* types = std::get_if<std::vector<int64_t>>(&value)) any_of(*types) = random() % 8;
      if (auto* scores = std::get_if<std::vector<double>>(&value)) any_of(*scores) = -1e300;
      if (auto* strings = std::get_if<std::vector<std::string>>(&value)) damage(any_of(*strings), random);
    }
    return load_text_assets(gguf);
  });
}

}  // namespace
}  // namespace turing
