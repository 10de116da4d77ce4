"""Names a finding by its code and not its place, so that baselines and CI reports can follow it.

Users keep these digests in their repositories: a change here needs a new baseline version.
"""

import re
from functools import lru_cache

from xxhash import xxh3_64_hexdigest

from detlint.analysis.syntax.lexing import COMMENT, STRING

_PIECE = re.compile(
    rf"{COMMENT}|(?i:[bfrtu]{{0,2}})(?P<string>{STRING})"
    r"|(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)|(?P<word>\w+|\S)",
    re.DOTALL,
)
_LAYOUT = re.compile(r"""[\s\\(),;'"]+""")


@lru_cache(maxsize=16)  # one long statement can hold many findings
def digest(code: str) -> str:
    """The same after a formatter has changed spacing, quotes, brackets, commas or numbers."""
    pieces = (
        repr(float(match["number"])) if match["number"] else match["string"] or match["word"] or ""
        for match in _PIECE.finditer(code)
    )
    essence = _LAYOUT.sub("", "".join(pieces)).lower()
    return xxh3_64_hexdigest(essence.encode(errors="surrogatepass"))[:10]
