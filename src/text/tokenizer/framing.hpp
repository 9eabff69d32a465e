#pragma once

#include "text/tokenizer/tokenizer.hpp"

// The tokens that go around one text, or two.
namespace turing::tokenizer {

class JsonField;

// [CLS] A [SEP] B [SEP], in two segments.
PairFraming bert_pair(const Framing& single, Token separator);
// <s> A </s> </s> B </s>, in one.
PairFraming roberta_pair(const Framing& single, Token separator);

// From a TemplateProcessing of tokenizer.json. Few models use theirs for pairs, so an odd one is no error.
Framing read_single_template(JsonField processor);
std::optional<PairFraming> read_pair_template(JsonField processor);

}  // namespace turing::tokenizer
