"""Seeded text that reaches the corners of pre-tokenizer patterns and normalisers."""

import random

PROSE = [
    "The ferry didn't leave until 10:45, and we'd WAITED since six; I'M sure they'll say it's fine.",
    "Größere Straßenbäume überstehen señor Ibáñez’s «déjà vu», řekl Jiří. İstanbul'da ışık'ſ ǅungla",
    "Паром отошёл в полдень, ΚΑΙ η θάλασσα ήταν ήσυχη.",
    "渡轮在中午离开了港口。フェリーは正午に出発した、ﾃｽﾄです！ 배는 정오에 떠났다.",
    "غادرت العبّارة عند الظهر ١٢٣٤ המעבורת יָצְאָה नौका दोपहर को रवाना हुई १२३ เรือออกตอนเที่ยง",
    "def parseHTTPReply(x_1):\n\tif x_1 >= 0x1F:\r\n        return {'a': [3.14159, 1234567]}  # ~/bin/\n\n",
    '🦫 👩‍👩‍👧 🇨🇿 ☕️ ∑x² ½ Ⅷ ③ ﬁx ＡＢＣ１２ ™ € $5 `a|b` <a href="x">^</a> ▁ Ġ \ufffd',
    "sen\u0303or a\u0323\u0302 a\u0302\u0323 \u1112\u1161\u11ab \uac00\u11a7 \u212b \u0958 =\u0338 \ufdfa",
]
WORDS = [word for line in PROSE for word in line.split(" ")]
GAPS = [" "] * 12 + ["", "", "  ", "    ", "\n", "\n\n", " \n ", "\r\n", "\t"]
GAPS += list("\0\x04\x0b\x0c\x1c\x7f\x85\xa0\xad\u180e\u2003\u200b\u2028\u3000\ufeff")
BLOCKS = [(0x20, 0x7E), (0x80, 0x52F), (0x1100, 0x11FF), (0x1E00, 0x22FF), (0x3000, 0x30FF), (0x4E00, 0x9FA5)]
BLOCKS += [(0xAC00, 0xD7A3), (0xFB00, 0xFB4F), (0xFF00, 0xFFEF), (0x1D400, 0x1D7FF), (0x1F600, 0x1F64F)]

LONG_RUNS = [character * 150_000 for character in "q\n 山"]


def mixed_text(rng, words, extras=()):
    """`extras` are spellings of added tokens, to be strewn among the words."""
    parts = [rng.choice(["", "", *GAPS])]
    for _ in range(words):
        kind = rng.random()
        if kind < 0.15:
            block = rng.choice(BLOCKS)
            parts += [chr(rng.randint(*block)) for _ in range(rng.randint(1, 5))]
        elif kind < 0.17:
            parts.append(rng.choice(WORDS)[:2] * rng.randint(2, 70))
        else:
            parts.append(rng.choice(extras if extras and kind < 0.3 else WORDS))
        parts.append(rng.choice(GAPS))
    return "".join(parts[: rng.choice([-1, None])])


def mixed_texts(count, extras=(), seed=0):
    rng = random.Random(seed)
    return ["", " ", *PROSE, *extras, *(mixed_text(rng, rng.randint(1, 40), extras) for _ in range(count))]
