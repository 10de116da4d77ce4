"""Decides whether a value in `__getitem__` shares its memory with what the dataset stores.

row = torch.from_numpy(self.rows[i])   # the stored row itself
row = self.rows[i].copy()              # another
"""

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.semantic.scopes import Binding, Origin
from detlint.analysis.syntax.nodes import literal, method_name, name_set, parameters, receiver
from detlint.analysis.values.value import ValueKind

_VIEW_FUNCTIONS = name_set("numpy.asarray torch.as_tensor torch.from_numpy")
_VIEW_METHODS = name_set("detach numpy permute squeeze swapaxes t transpose unsqueeze view")
_UNPICKLERS = name_set("json.load pickle.load torch.load")
_DISPLAYS = (cst.Dict, cst.DictComp, cst.List, cst.ListComp)
_UNEXPLAINED = (cst.Attribute, cst.Name, cst.Param)
_DEEPEST = 12


class StoredData:
    """The values of one `__getitem__`, and of the file's functions that it calls."""

    def __init__(self, fetch: cst.FunctionDef, context: Context) -> None:
        self._context, self._fetch = context, fetch
        self.calls = context.calls.reachable(fetch.body)

    def holds(self, value: cst.BaseExpression | None, depth: int = 0) -> bool:
        """Whether on every path it is a stored sample, or a view of one."""
        names, depth = self._context.names, depth + 1
        if depth > _DEEPEST:
            return False
        if isinstance(value, cst.Subscript):
            in_store = self.is_store(value.value) or self.holds(value.value, depth)
            return in_store and all(self._makes_view(each.slice) for each in value.slice)
        if isinstance(value, cst.Call):
            if names.callee(value) in _VIEW_FUNCTIONS and len(value.args) == 1:
                given = value.args[0].value  # a list would be copied
                is_array = names.callee(value) == "torch.from_numpy" or self._is_array(given)
                return is_array and self.holds(given, depth)
            return method_name(value) in _VIEW_METHODS and self.holds(receiver(value), depth)
        given_by = names.definitions(value) if isinstance(value, cst.Name) else []
        return bool(given_by) and all(self._binds_stored(each, depth) for each in given_by)

    def is_store(self, value: cst.BaseExpression) -> bool:
        """An attribute that is in memory. An HDF5 file or another dataset hands out copies."""
        context = self._context
        if not isinstance(value, cst.Attribute) or not context.names.instance_class(value.value):
            return False
        sites = (each.site for each in context.names.definitions(value))
        if any(context.tree.contains(self._fetch, each) for each in sites):
            return False
        return self._is_array(value) or all(
            isinstance(each, _DISPLAYS) or context.names.callee(each) in _UNPICKLERS
            for each in context.flow.sources(value)
        )

    def _is_array(self, value: cst.BaseExpression) -> bool:
        """By how it was made or declared. That it is used like one shows nothing: so is HDF5."""
        context = self._context
        made = context.flow.sources(value)
        is_shown = all(type(each) not in _UNEXPLAINED or _is_declared(each) for each in made)
        return is_shown and context.values.of(value).kind in (ValueKind.ARRAY, ValueKind.TENSOR)

    def _binds_stored(self, binding: Binding, depth: int) -> bool:
        if binding.origin is Origin.UPDATE:  # `x += 1` leaves an array where it is
            return isinstance(binding.target, cst.Name) and self.holds(binding.target, depth)
        if isinstance(binding.site, cst.Param):
            calls = self._context.calls
            ours = [call for call in self.calls if calls.target(call) is binding.scope]
            return any(self.holds(calls.passed(call, binding.site), depth) for call in ours)
        if binding.origin is not Origin.ASSIGNMENT:
            return False
        value, (position, *deeper) = binding.value, binding.path or (None,)
        if isinstance(value, cst.Tuple) and position is not None and not deeper:
            value = value.elements[position].value if position < len(value.elements) else None
        return self.holds(value, depth)

    def _makes_view(self, index: cst.BaseSlice) -> bool:
        """A mask or a list of indices makes a copy."""
        if not isinstance(index, cst.Index):
            return True
        if isinstance(index.value, cst.Ellipsis) or isinstance(literal(index.value), (int, str)):
            return True
        return self._is_number(index.value, 0)

    def _is_number(self, value: cst.BaseExpression, depth: int) -> bool:
        context = self._context
        if context.values.of(value).kind is ValueKind.NUMBER:
            return True
        if isinstance(value, cst.BinaryOperation):
            return self._is_number(value.left, depth)
        return depth < _DEEPEST and any(
            each.site in parameters(self._fetch)
            or (each.assigned and self._is_number(each.assigned, depth + 1))
            for each in context.names.definitions(value)
        )


def _is_declared(source: cst.CSTNode) -> bool:
    return isinstance(source, cst.Param) and source.annotation is not None
