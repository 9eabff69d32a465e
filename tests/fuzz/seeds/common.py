"""What several kinds of seed share."""

import json
from pathlib import Path

TESTS = Path(__file__).resolve().parents[2]
TEXT = "<s> Héllo low  owl 123, 你好🙂ﬁ\n[SEP]</s>"
WIDTH = 32


def parts(*pieces):
    """Joins what `take_part` takes apart."""

    def as_bytes(piece):
        if isinstance(piece, bytes):
            return piece
        return (piece if isinstance(piece, str) else json.dumps(piece, ensure_ascii=False)).encode()

    return b"\n====\n".join(map(as_bytes, pieces))
