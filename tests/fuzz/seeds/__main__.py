"""`python -m fuzz.seeds FUZZER FOLDER` writes one fuzzer's seeds."""

import sys
from pathlib import Path

from fuzz.seeds import write_seeds

write_seeds(sys.argv[1], Path(sys.argv[2]))
