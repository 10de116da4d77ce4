"""Which of a pickle's calls only build a value from their arguments.

What any other would return, only running it could tell: it may read a file, or draw.
"""

import re
import sys

from detlint.runtime.store.contents.pickles import Recipe

_BUILDERS = re.compile(
    r"""
    builtins\.(bool|bytearray|bytes|complex|dict|float|frozenset|getattr|int|list|long|object
        |range|set|slice|str|tuple|xrange)
    |collections\.(Counter|OrderedDict|defaultdict|deque)
    |(copy_reg|copyreg)\.(_reconstructor|__newobj__|__newobj_ex__)
    |datetime\.\w+ |decimal\.Decimal |fractions\.Fraction |functools\.partial |pathlib\.[\w.]*Path
    |array\.(array|_array_reconstructor) |random\.Random |re\._compile |types\.SimpleNamespace
    |logging\.getLogger |_codecs\.encode
    |torch\.(device|_utils\._rebuild_\w+|_tensor\._rebuild_\w+|serialization\._get_layout
        |storage\._load_from_bytes|nested\._internal\.nested_tensor\._rebuild_\w+)
    |numpy\.(dtype|_core\.(multiarray\.(_reconstruct|scalar)|numeric\._frombuffer)
        |ma\.core\._mareconstruct|random\.(_pickle\.\w+|bit_generator\.\w+))
    """,
    re.VERBOSE,
)
# Modules that a pickle of protocol 2 knows by their names in Python 2.
_OLD_MODULES = ("commands", "copy_reg", "cPickle", "urllib2")


def needs_running(recipe: Recipe) -> bool:
    """A library's or the user's class counts as its name and its arguments, as an enum does."""
    if not recipe.is_called or _BUILDERS.fullmatch(recipe.name):
        return False
    package, name = recipe.name.partition(".")[0], recipe.name.rpartition(".")[2]
    is_standard = package in sys.stdlib_module_names or package in _OLD_MODULES
    return is_standard or not name.lstrip("_")[:1].isupper()
