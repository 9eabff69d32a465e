#include "text/tokenizer/framing.hpp"

#include <algorithm>
#include <functional>
#include <span>

#include "base/error.hpp"
#include "text/tokenizer/json_file.hpp"
#include "text/tokenizer/utf8.hpp"
#include "text/tokenizer/vocabulary.hpp"

namespace turing::tokenizer {
namespace {

// One token of a post-processor's template, or the place of a text.
struct Piece {
  Token token;  // kNoToken for a text
  bool is_second_segment;
};

std::vector<Piece> read_pieces(JsonField processor, std::string_view name) {
  constexpr size_t kMaxPieces = 64;
  std::vector<Piece> pieces;
  size_t items = 0;
  processor[name].for_each_item([&](JsonField item) {
    if (++items > kMaxPieces) fail("the post-processor has more than {} pieces", kMaxPieces);
    if (item["Sequence"]) return pieces.push_back({kNoToken, item["Sequence"]["type_id"].number_or(0) != 0});
    const JsonField special = item["SpecialToken"];
    const JsonField ids = processor["special_tokens"][special["id"].string()]["ids"];
    if (!ids) fail("the post-processor does not define {}", excerpt(special["id"].string()));
    ids.for_each_item([&](JsonField id) {
      if (pieces.size() >= kMaxPieces) fail("the post-processor adds more than {} tokens", kMaxPieces);
      pieces.push_back({id.token(), special["type_id"].number_or(0) != 0});
    });
  });
  return pieces;
}

// Nothing unless the pieces hold one text.
std::optional<Framing> framing_of(std::span<const Piece> pieces) {
  if (std::ranges::count(pieces, kNoToken, &Piece::token) != 1) return std::nullopt;
  Framing framing;
  std::vector<Token>* side = &framing.before;
  for (const Piece piece : pieces) {
    if (piece.token == kNoToken) {
      side = &framing.after;
    } else {
      side->push_back(piece.token);
    }
  }
  return framing;
}

}  // namespace

PairFraming bert_pair(const Framing& single, Token separator) { return {single, {{}, {separator}}, true}; }

PairFraming roberta_pair(const Framing& single, Token separator) {
  return {single, {{separator}, single.after}};
}

Framing read_single_template(JsonField processor) {
  const std::optional<Framing> framing = framing_of(read_pieces(processor, "single"));
  if (!framing) fail("the post-processor leaves the text out, or repeats it");
  return *framing;
}

std::optional<PairFraming> read_pair_template(JsonField processor) {
  const std::vector<Piece> pieces = read_pieces(processor, "pair");
  auto second_start = std::ranges::find_if(pieces, &Piece::is_second_segment);
  if (!std::all_of(second_start, pieces.end(), std::mem_fn(&Piece::is_second_segment))) return std::nullopt;
  const bool has_segments = second_start != pieces.end();
  if (!has_segments) second_start = std::ranges::find(pieces, kNoToken, &Piece::token);
  if (!has_segments && second_start != pieces.end()) ++second_start;
  const auto first = framing_of({pieces.begin(), second_start}),
             second = framing_of({second_start, pieces.end()});
  if (!first || !second) return std::nullopt;
  return {{*first, *second, has_segments}};
}

}  // namespace turing::tokenizer
