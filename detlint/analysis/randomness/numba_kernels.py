"""Numba compiles `np.random` and `random` to generators of its own, one for each.

@njit
def noise(): return np.random.rand()   # `np.random.seed` reaches this only from compiled code
"""

import libcst as cst

from detlint.analysis.libraries.random_apis import NUMBA_COMPILERS
from detlint.analysis.semantic.names import Names
from detlint.analysis.syntax.nodes import argument, literal
from detlint.analysis.syntax.tree import Tree


def in_numba_kernel(node: cst.CSTNode, tree: Tree, names: Names) -> bool:
    function = tree.function_of(node) if "numba" in names.imported_packages else None
    if function is None:
        return False
    for each in (decorator.decorator for decorator in function.decorators):
        if names.qualified(each) in NUMBA_COMPILERS:
            return True
        if isinstance(each, cst.Call) and names.callee(each) in NUMBA_COMPILERS:
            return literal(argument(each, "forceobj")) is not True
    return in_numba_kernel(function, tree, names)
