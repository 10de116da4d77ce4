"""A seed for a stream that has none, which keeps it apart from all the others.

A line that runs once gets the program's seed, in scope or passed down to it. A line that runs again
and again takes a new seed each time from a global generator, which the program's seed steers.
"""

import sys
from collections.abc import Iterator, Sequence
from copy import copy
from typing import NamedTuple

import libcst as cst

from detlint.analysis.edits import Edit
from detlint.analysis.libraries.random_apis import Library
from detlint.analysis.syntax.nodes import has_unpacking, parameters
from detlint.diagnose.files import SourceFile
from detlint.repair import code as write
from detlint.repair.code import Code, code
from detlint.repair.observed import Observed, Usage
from detlint.repair.patch import changes
from detlint.repair.program import Call, Program
from detlint.repair.seeds import Seeds, rank_at
from detlint.repair.signatures import parameters_of

_DRAWS = {
    Library.NUMPY: "{}.random.randint(2**31)",
    Library.STDLIB: "{}.getrandbits(32)",
    Library.TORCH: "{}.randint(2**31, ()).item()",
}
_PLAIN = {*sys.stdlib_module_names, "numpy", "torch"}  # not worth a process to ask
_DEEPEST_PASSING = 2
_MOST_SPELLINGS = 2
_RANKS_APART = 1000  # so that one rank's second stream is not the next rank's first


class Seed(NamedTuple):
    code: Code
    action: str  # in words, such as "passed `args.seed` down"


class Case:
    """All that a repair may look at: the program, its seed, and its latest runs."""

    def __init__(self, program: Program, observed: Observed, command: Sequence[str]) -> None:
        self.program, self.seen = program, observed
        self._command = command
        self._parameters: dict[str, list[str]] = {}
        self.seeds = Seeds(program)
        self.original = observed
        self._stream_numbers: dict[str, dict[cst.CSTNode, int]] = {}

    def after(self, observed: Observed) -> "Case":
        later = copy(self)
        later.seen = observed
        return later

    def parameters_of(self, calls: list[Call]) -> dict[Call, list[str]]:
        """For those that call an installed function, whose signature can be read."""
        names = {
            c: c.file.context.names.callee(c.node) for c in calls if self.program.is_library_call(c)
        }
        names = {c: name for c, name in names.items() if name.partition(".")[0] not in _PLAIN}
        if missing := sorted(set(names.values()) - set(self._parameters)):
            found = parameters_of(missing, self._command)
            self._parameters.update({name: found.get(name, []) for name in missing})
        return {call: self._parameters[n] for call, n in names.items() if self._parameters[n]}

    def fresh_seeds(
        self,
        file: SourceFile,
        at: cst.CSTNode,
        usage: Usage,
        label: str,
        takes_list: bool = False,
        *,
        identity: cst.CSTNode | None = None,
        may_draw: bool = True,
    ) -> Iterator[Seed]:
        """`label` is the generator's, as in a trace. `identity` tells it from others at `at`."""
        in_loop = any(file.context.calls.loops_around(at))
        in_loop |= bool(file.context.tree.enclosing(at, cst.CompFor, cst.ListComp, cst.DictComp))
        if usage.in_worker and not usage.repeats:
            seed = self._worker_seed(file, at, label)
            yield Seed(seed, "used the seed that torch gives each worker")
        elif not (usage.repeats or usage.in_task or in_loop) or not may_draw:
            number = self.stream_number(label, identity or at)
            yield from self._fixed_seeds(file, at, label, number, takes_list)
        own = write.library_of(label)
        libraries = [own] if usage.in_worker else self.libraries(file, own)[:2]  # torch seeds all
        for library in (
            each for each in libraries if may_draw and label != f"{write.MODULES[each]} global"
        ):
            seed = self.drawn(library, file, at)
            action = f"took its seed from {library.value}'s global generator"
            yield Seed(seed, action)
            if self.seen.has_ranks:
                yield Seed(code("{} + {}", seed, rank_at(file, at)), action)

    def drawn(self, library: Library, file: SourceFile, at: cst.CSTNode) -> Code:
        return code(_DRAWS[library], write.module(write.MODULES[library], file, at))

    def libraries(self, file: SourceFile, own: Library) -> list[Library]:
        """The global generators to draw a seed from: those that are seeded and imported first."""
        imported = file.context.names.imported_packages
        return sorted(
            dict.fromkeys([own, *self.seen.seeded]),
            key=lambda each: (each not in self.seen.seeded, write.MODULES[each] not in imported),
        )

    def apart(
        self, seed: Code, file: SourceFile, at: cst.CSTNode, number: int, takes_list: bool = False
    ) -> Code:
        """`seed`, made different for each rank and for each stream `number`."""
        has_ranks = self.seen.has_ranks or self.seeds.may_have_ranks
        terms = [rank_at(file, at)] if has_ranks and "rank" not in seed.text.lower() else []
        if number:
            terms.append(Code(str(number * (_RANKS_APART if has_ranks and not takes_list else 1))))
        if terms and takes_list:  # NumPy reads [seed, 0] as seed, so the rank comes last
            return code("[" + ", ".join(["{}"] * (1 + len(terms))) + "]", seed, *terms[::-1])
        if terms and seed.text.isdigit() and not has_ranks:
            return Code(str(int(seed.text) + number))
        terms = terms if terms and seed.text == "0" else [seed, *terms]
        return code(" + ".join(["{}"] * len(terms)), *terms)

    def stream_number(self, label: str, at: cst.CSTNode) -> int:
        """0 for the first generator of its kind, since equal seeds give those equal numbers."""
        family = _family(label)
        taken = self._stream_numbers.setdefault(family, {})
        others = {
            stream.first.form.name
            for stream in self.original.streams
            if _family(stream.first.form.name) == family
            if not stream.origin.is_random or stream.first.form.name.endswith("global")
        }
        return taken.setdefault(
            at, len(taken) + bool(others - {label} if "global" in label else others)
        )

    def _worker_seed(self, file: SourceFile, at: cst.CSTNode, label: str) -> Code:
        seed = code("{}.initial_seed()", write.module("torch", file, at))
        if label.endswith("global") or _family(label) == "numpy generator":
            return code("{} % 2**32", seed) if label == "numpy global" else seed
        return code("({} + 1) % 2**32", seed)  # the worker's own global generators have that seed

    def _fixed_seeds(
        self, file: SourceFile, at: cst.CSTNode, label: str, number: int, takes_list: bool
    ) -> Iterator[Seed]:
        here = self.seeds.at(file, at)[:_MOST_SPELLINGS] or self.seeds.literals(file, at)
        for seed in here:
            seed = self.apart(seed, file, at, number, takes_list)
            yield Seed(seed, f"seeded it with `{seed.text}`")
        if not here:
            yield from self._passed_down(file, at, number, takes_list, _DEEPEST_PASSING)
        if Library.TORCH in self.seen.seeded and label != "torch global":
            seed = code("{}.initial_seed()", write.module("torch", file, at))
            yield Seed(self.apart(seed, file, at, number, takes_list), "gave it torch's seed")
        elif not here and not self.seen.seeded:
            for seed in self.seeds.fallbacks(file):
                seed = self.apart(seed, file, at, number, takes_list)
                yield Seed(seed, f"seeded it with `{seed.text}`")

    def _passed_down(
        self, file: SourceFile, at: cst.CSTNode, number: int, takes_list: bool, depth: int
    ) -> Iterator[Seed]:
        """A new parameter, whose default leaves the callers that did not run as they were."""
        function = file.context.tree.function_of(at)
        callers = self.program.callers(file, function) if function and depth else []
        if not function or len(callers) != 1 or not _can_take_keyword(callers[0]):
            return
        caller = callers[0]
        if any(caller.file.context.calls.loops_around(caller.node)):
            return
        name = write.free_name("seed", function, file)
        given = [
            Seed(
                self.apart(seed, caller.file, caller.node, number, takes_list),
                f"passed `{seed.text}` down",
            )
            for seed in self.seeds.at(*caller)[:1]
        ] or list(self._passed_down(*caller, number, takes_list, depth - 1))
        for seed, action in given:
            if added := optional_parameter(function, file, name, "None"):
                passing = write.set_keyword(caller.node, caller.file, name, seed)
                yield Seed(Code(name, added + passing), action)


def optional_parameter(
    function: cst.FunctionDef, file: SourceFile, name: str, default: str
) -> write.Changes:
    is_typed = default == "None" and name.endswith("seed")
    is_typed &= bool(function.returns) or any(each.annotation for each in parameters(function))
    text = f'{name}: "int | None" = None' if is_typed else f"{name}={default}"
    edits = file.context.editor.add_parameter(function, text)
    plain = (Edit(e.start, e.end, e.content.replace(f"*, {name}", name)) for e in edits)
    return changes(file, *plain)


def _can_take_keyword(call: Call) -> bool:
    return not has_unpacking(call.node) or all(arg.star != "*" for arg in call.node.args)


def _family(label: str) -> str:
    """Generators of one family give the same numbers for the same seed."""
    return label if label == "numpy generator" else write.library_of(label).name
