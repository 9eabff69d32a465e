#include "runtime/album.hpp"

#include "base/error.hpp"
#include "base/text.hpp"
#include "runtime/prompter.hpp"

namespace turing {
namespace {

using namespace std::chrono_literals;

constexpr int kMaxPictures = image::kMaxPages;
constexpr int64_t kMaxPixelsInAll = 4'000'000'000;
constexpr int64_t kMaxTileBytes = 2'000'000'000;
constexpr int kMaxPdfReaders = 4;
constexpr int64_t kPdfReaderBytes = image::PdfLimits().bytes;
// Decoding ends soon, so it is worth waiting for. Tiles last as long as their replies.
constexpr auto kDecodingPatience = 30s;

Quota decoding_quota("decoding images", image::kMaxDecodingBytes);
Quota pdf_quota("reading PDFs", kMaxPdfReaders* kPdfReaderBytes);
Quota tile_quota("the tiles of images", kMaxTileBytes);

// A request's tiles, which keep their claim until the last pointer to any is gone.
struct HeldTiles {
  explicit HeldTiles(int64_t bytes) : claim(tile_quota, bytes, 0s) {}

  Quota::Claim claim;
  std::map<int, std::vector<Tile>> by_picture;
};

// Puts the name before whatever goes wrong.
template <class Work>
auto about(std::string_view name, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    fail("{}: {}", name, error.what());
  }
}

std::optional<Token> only_token(const Tokenizer& tokenizer, std::string_view spelling) {
  const std::vector<Token> tokens = tokenizer.encode({std::string(spelling)});
  return tokens.size() == 1 ? std::optional(tokens[0]) : std::nullopt;
}

// What resizing holds beside the picture, at most.
int64_t resizing_bytes(const image::Layout& layout) {
  int64_t pixels = 0;
  for (const image::Size size : layout.resizes) pixels += size.area();
  return 3 * pixels;
}

}  // namespace

void validate(const ImageFile& file) {
  image::PdfReader pdf_reader;
  about(printable(file.name),
        [&] { image::Document(file.bytes, pdf_reader).page(0, [](image::Points) { return 1.0; }); });
}

IllustratedText Album::render(const ChatTemplate& layout, const Conversation& conversation) {
  for (const size_t file : files_shown(conversation)) show(file);
  if (pictures_.empty()) return {layout.render(conversation)};
  return render_illustrated(layout, conversation, processor_->spellings().marker,
                            [&](size_t file) { return pictures_of_.at(file); });
}

IllustratedText Album::mark(std::string_view text) {
  for (size_t file = 0; file < files_.size(); ++file) show(file);
  IllustratedText marked{{std::string(text)}};
  const std::string_view marker = processor_->spellings().marker;
  const std::vector<size_t> offsets = find_unquoted(marked.prompt, marker);
  if (offsets.size() != files_.size())
    fail("the prompt must hold {} once for each of its {} images, but has {}", marker, files_.size(),
         offsets.size());
  for (size_t file = 0; file < files_.size(); ++file) {
    const size_t end = offsets[file] + marker.size();
    size_t begin = offsets[file];
    for (const int picture : pictures_of_.at(file))
      marked.places.push_back({std::exchange(begin, end), end, picture});
  }
  return marked;
}

// A layout's text is tokenized together with its neighbours, since their line breaks may merge.
void Album::fill(Request& request, const IllustratedText& text,
                 FunctionRef<std::vector<Token>(const MarkedText&)> encode_opening) const {
  std::vector<Token>& prompt = request.prompt;
  if (text.places.empty()) {
    prompt = encode_opening(text.prompt);
    return;
  }
  MarkedText piece;
  const auto end_piece = [&] {
    const std::vector<Token> tokens =
        request.tiles.empty() ? encode_opening(piece) : tokenizer_.encode(piece);
    prompt.insert(prompt.end(), tokens.begin(), tokens.end());
    piece = {};
  };
  const Token token = filler();
  std::vector<int> order;
  size_t done = 0;
  for (const auto& [begin, end, picture] : text.places) {
    append_slice(piece, text.prompt, std::exchange(done, end), begin);
    for (const image::Layout::Cut& cut : pictures_[picture].layout.cuts) {
      piece.text += cut.text_before;
      end_piece();
      request.tiles.push_back({static_cast<int>(prompt.size())});
      prompt.insert(prompt.end(), cut.tokens, token);
    }
    piece.text = pictures_[picture].layout.text_after;
    order.push_back(picture);
  }
  append_slice(piece, text.prompt, done, text.prompt.text.size());
  end_piece();
  validate_prompt(request, tokenizer_.size(), context_);

  const std::vector<std::shared_ptr<const Tile>> tiles = cut(order);
  for (size_t i = 0; i < tiles.size(); ++i) request.tiles[i].tile = tiles[i];
}

std::vector<std::shared_ptr<const Tile>> Album::tiles_of(size_t file) {
  show(file);
  return cut(pictures_of_.at(file));
}

void Album::show(size_t file) {
  const ImageFile& given = files_[file];
  const std::string name = printable(given.name);
  if (processor_ == nullptr)
    fail("{}: the model does not read images{}{}", name, obstacle_.empty() ? "" : ": ", obstacle_);
  std::vector<int>& numbers = pictures_of_[file];
  for (const int number : numbers) count(pictures_[number]);
  if (!numbers.empty()) return;

  if (!pdf_claim_ && about(name, [&] { return image::format_of(given.bytes); }) == image::FileFormat::kPdf)
    pdf_claim_.emplace(pdf_quota, kPdfReaderBytes, kDecodingPatience);
  const image::Document document = about(name, [&] { return image::Document(given.bytes, pdf_reader_); });
  for (int index = 0; index < document.pages(); ++index) {
    Picture picture{document.pages() > 1 ? fmt::format("{}, page {} of {}", name, index + 1, document.pages())
                                         : name};
    about(picture.name, [&] {
      picture.page = document.page(index, [&](image::Points page) { return processor_->scale_for(page); });
      picture.layout = processor_->lay_out(picture.page.size, given.is_coarse);
    });
    count(picture);
    numbers.push_back(static_cast<int>(pictures_.size()));
    pictures_.push_back(std::move(picture));
  }
}

void Album::count(const Picture& picture) {
  if (++shown_ > kMaxPictures)
    fail("{}: a request may have {} pictures and pages", picture.name, kMaxPictures);
  pixels_ += picture.page.size.area();
  if (pixels_ > kMaxPixelsInAll)
    fail("{}: a request's images may have {} million pixels in all", picture.name,
         kMaxPixelsInAll / 1'000'000);
  for (const image::Layout::Cut& cut : picture.layout.cuts) tokens_ += cut.tokens;
  if (tokens_ > context_) {
    throw TooLong(fmt::format("{}: the images up to this one take {} tokens, but the context holds {}",
                              picture.name, tokens_, context_),
                  tokens_, context_);
  }
}

// The encoder's tokens replace it, so any will do where a vocabulary has left the family's own out.
Token Album::filler() const {
  const image::Spellings spellings = processor_->spellings();
  const std::optional<Token> key = only_token(tokenizer_, spellings.key);
  if (!key) fail("the model's images cannot be prepared: its tokenizer has no token {}", spellings.key);
  return only_token(tokenizer_, spellings.filler).value_or(*key);
}

std::vector<std::shared_ptr<const Tile>> Album::cut(std::span<const int> pictures) const {
  int64_t pixels = 0;
  for (const Picture& picture : pictures_) {
    for (const image::Layout::Cut& cut : picture.layout.cuts) pixels += cut.size.area();
  }
  const auto held = std::make_shared<HeldTiles>(3 * pixels);
  std::vector<std::shared_ptr<const Tile>> tiles;
  for (const int number : pictures) {
    const Picture& picture = pictures_[number];
    std::vector<Tile>& own = held->by_picture[number];
    if (own.empty()) {
      const int64_t bytes = picture.page.decoding_bytes + resizing_bytes(picture.layout);
      const Quota::Claim claim(decoding_quota, std::min(bytes, image::kMaxDecodingBytes), kDecodingPatience);
      own = about(picture.name, [&] { return cut_tiles(decode(picture.page), picture.layout); });
    }
    for (const Tile& tile : own) tiles.emplace_back(held, &tile);
  }
  return tiles;
}

}  // namespace turing
