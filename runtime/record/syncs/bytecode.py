"""What the code around a running call says of it. Only the estimate needs to ask."""

import dis
import functools
from enum import Enum, auto
from types import CodeType


class Fate(Enum):
    """What becomes of a call's result."""

    DROPPED = auto()
    CHAINED = auto()  # as `x.cpu()` is in `x.cpu().numpy()`
    STORED_IN_OBJECT = auto()  # as in `self.x = x.cpu()`
    KEPT = auto()


_FATES = {"POP_TOP": Fate.DROPPED, "LOAD_ATTR": Fate.CHAINED, "LOAD_METHOD": Fate.CHAINED}


@functools.lru_cache(maxsize=256)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]


@functools.lru_cache(maxsize=8192)
def fate(code: CodeType, offset: int) -> Fate:
    names = [each.opname for each in _instructions(code)]
    now = sum(each.offset <= offset for each in _instructions(code)) - 1
    if names[now] == "PRECALL":  # Python 3.11 may make the call here, one instruction early
        now += 1
    following = names[now + 1 :] or [""]
    after_loads = next((name for name in following if not name.startswith("LOAD_")), "")
    if following[0] not in _FATES and after_loads in ("STORE_ATTR", "STORE_SUBSCR"):
        return Fate.STORED_IN_OBJECT
    return _FATES.get(following[0], Fate.KEPT)


@functools.lru_cache(maxsize=8192)
def names_the_host(code: CodeType, offset: int, function: str) -> bool:
    """Whether the call's arguments spell it out, as `"cpu"` and `cpu_device` do."""
    words: list[str] = []
    for instruction in reversed([each for each in _instructions(code) if each.offset <= offset]):
        word = instruction.argval
        if word == function or instruction.opname.startswith(("STORE_", "POP_TOP")):
            break
        is_method = word == "cpu" and instruction.opname != "LOAD_CONST"
        if isinstance(word, str) and not is_method:
            words.append(word.lower())
    is_a_choice = any(word.startswith(("cuda", "mps", "xpu", "is_available")) for word in words)
    return not is_a_choice and any("cpu" in word for word in words)
