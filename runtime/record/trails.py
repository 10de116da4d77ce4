"""A cheap key for the stack, so that what a stack means is worked out once and then looked up.

A trail is the code and the bytecode offset of each frame that is not ours, from the inside out. It
finds no line numbers and reads no variables. Codes go by their address, so whoever keeps a trail
must keep `codes()` too.
"""

import sys
from collections.abc import Hashable
from types import CodeType, FrameType

from detlint.runtime.record import native
from detlint.runtime.record.frames import OURS, OWNERS, USER, identity

# Of the frames that call a module, the one with the fewest variables.
MODULE_CALL = "_wrapped_call_impl"
# How far a trail goes: to the user's innermost line, also to the innermost module, or to the end.
TO_USER, TO_MODULE, TO_END = range(3)

native.share(owners=OWNERS)


@native.shortcut
def trail(ours: int, reach: int) -> tuple[Hashable, FrameType | None]:
    """The trail beyond `ours` frames, counting the caller's, and its innermost call of a module."""
    try:
        frame: FrameType | None = sys._getframe(ours + 1)
    except ValueError:  # a thread of torch's own
        return (), None
    found: list[int] = []
    call, has_user = None, False
    while frame is not None:
        code = frame.f_code  # read once, since that is audited too
        owner = OWNERS[code.co_filename]
        if owner != OURS:
            found += identity(code), frame.f_lasti
        if owner == USER:
            has_user = True
        elif call is None and code.co_name == MODULE_CALL:
            call = frame
        if has_user and (reach == TO_USER or (reach == TO_MODULE and call is not None)):
            break
        frame = frame.f_back
    return tuple(found), call


def codes() -> list[CodeType]:
    """Those of the whole stack. While they are held, their addresses stay theirs."""
    found = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        found.append(frame.f_code)
        frame = frame.f_back
    return found
