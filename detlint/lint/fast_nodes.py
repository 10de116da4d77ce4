"""Takes Python-level calls out of `isinstance`, `==` and `hash` on libcst's nodes.

Rules do little else, and libcst routes the first through `ABCMeta` and spells out identity for the
others. The answers stay the same, as nothing registers virtual subclasses of a node. Only workers
do this, so a libcst that the user's own code shares with us is left alone.
"""

from abc import ABCMeta

import libcst as cst


class _PlainInstances(ABCMeta):
    """A metaclass whose instance check is that of an ordinary class."""

    __instancecheck__ = type.__instancecheck__


def speed_up_nodes() -> None:
    identity = dict(vars(cst.CSTNode))
    classes: list[type] = [cst.CSTNode]
    for each in classes:
        classes += each.__subclasses__()
        if type(each) is ABCMeta:
            each.__class__ = _PlainInstances
        for name in ("__eq__", "__hash__"):  # libcst copies these into each subclass
            if getattr(each, name) is identity[name]:
                setattr(each, name, getattr(object, name))
