"""A seed, or data, that comes from the clock, a process id, `hash()` or the system's entropy."""

from collections.abc import Iterator

import libcst as cst

from detlint.analysis import conventions
from detlint.analysis.libraries.nondeterminism import VARYING
from detlint.analysis.syntax.nodes import argument, first_argument, last_name
from detlint.analysis.values.value import ValueKind
from detlint.diagnose.files import SourceFile
from detlint.repair import code as write
from detlint.repair.code import Code, code
from detlint.repair.fresh_seeds import Case
from detlint.repair.kinds import skipped_seeds
from detlint.repair.observed import Usage
from detlint.repair.patch import Repair
from detlint.repair.program import Call
from detlint.repair.seeds import DEFAULT_SEED
from detlint.runtime.compare.source_facts import Varying, source_facts
from detlint.runtime.store.layout import Kind, Place

_ARITHMETIC = (cst.Arg, cst.Attribute, cst.BinaryOperation, cst.Call, cst.UnaryOperation)
_SEEDED_INSTEAD = {
    "os.urandom": "{random}.randbytes({arguments})",
    "random.SystemRandom": "{random}.Random({random}.getrandbits(64))",
    "secrets.SystemRandom": "{random}.Random({random}.getrandbits(64))",
    "secrets.choice": "{random}.choice({arguments})",
    "secrets.randbelow": "{random}.randrange({arguments})",
    "secrets.randbits": "{random}.getrandbits({arguments})",
    "uuid.uuid4": "{uuid}.UUID(int={random}.getrandbits(128), version=4)",
}


def in_seeding(line: Place, case: Case) -> Iterator[Repair]:
    """`line` gives a generator another seed in each run."""
    events = case.seen.at(line, Kind.SEED, Kind.CREATE)
    if not events:
        return
    event, label = events[0], events[0].form.name
    stack = case.seen.patched_stack(event) or (line,)
    suspects = (s for place in stack[:3] for s in source_facts().origins(event.process, place))
    lines = dict.fromkeys(case.seen.patch.original(s.place) for s in suspects if s.place)
    calls = dict.fromkeys(call for each in (line, *lines) for call in case.program.calls_at(each))
    for call in calls:
        callee = call.file.context.names.callee(call.node)
        if callee == "builtins.hash":
            yield from _stable_hash(call, "different-seed")
        elif callee in VARYING:
            if call.file.context.seedings.is_fallback(call.node):
                yield from skipped_seeds.skipped_by_zero(case)
                yield from skipped_seeds.with_default(line, case)
            yield from _fixed_seed(call, line, label, case)


def _fixed_seed(call: Call, seeding: Place, label: str, case: Case) -> Iterator[Repair]:
    file, context = call.file, call.file.context
    problem = f"the seed comes from {VARYING[context.names.callee(call.node)]}"
    usage, term = case.seen.usage(seeding), _whole_term(call.node, file)
    if not file.spans(term, seeding.line) and not _is_only_for_seed(term, file):
        calls = case.program.calls_at(seeding)  # the value has other uses, such as timing
        seeds = ((c.file, s.seed) for c in calls if (s := c.file.context.seedings.at(c.node)))
        file, found = next(seeds, (file, None))
        if not found:
            return
        term = found
    elif usage.in_worker and (taker := _seeding_around(term, file)):
        term = first_argument(taker) or term  # torch's seed for a worker has its number in it
    is_setting = _is_only_for_seed(term, file) and not (usage.in_task or usage.in_worker)
    usage = Usage() if is_setting and not file.spans(term, seeding.line) else usage
    is_setting &= not usage.repeats
    has_number = bool(case.seeds.literals(file, term))
    offers = (
        []
        if is_setting and not has_number and all(seed.needs for seed in case.seeds.at(file, term))
        else list(case.fresh_seeds(file, term, usage, label))
    )
    origin = file.place(term)
    for seed, action in offers:
        changes = write.replace(term, file, seed) + write.without_imports(term, file)
        yield Repair("different-seed", origin, problem, action, changes, follows_seed=True)
    if not case.seeds.has_option or context.seedings.is_fallback(term) or _is_default(term, file):
        changes = write.replace(term, file, Code(str(DEFAULT_SEED))) + write.without_imports(
            term, file
        )
        yield Repair("different-seed", origin, problem, f"made it {DEFAULT_SEED}", changes)


def _whole_term(call: cst.Call, file: SourceFile) -> cst.BaseExpression:
    """`int(time.time() * 1000) % 2**32` for `time.time()`: all that has no name of the user's."""
    tree, names = file.context.tree, file.context.names
    term: cst.BaseExpression = call
    for _, parent in tree.lineage(call):
        if not isinstance(parent, _ARITHMETIC):
            break
        if not all(map(names.qualified, tree.within(parent, cst.Name))):
            break
        if isinstance(parent, cst.Call):
            package = names.callee(parent).partition(".")[0]
            if file.context.seedings.at(parent) or package not in (
                "",
                "builtins",
                "math",
                "struct",
            ):
                break
        if isinstance(parent, (cst.Call, cst.BinaryOperation)):
            term = parent
    return term


def _seeding_around(term: cst.CSTNode, file: SourceFile) -> cst.Call | None:
    calls = (up for _, up in file.context.tree.lineage(term) if isinstance(up, cst.Call))
    return next((call for call in calls if file.context.seedings.at(call)), None)


def _is_only_for_seed(term: cst.CSTNode, file: SourceFile) -> bool:
    if _seeding_around(term, file):
        return False
    statement = write.statement_of(term, file)
    is_simple = isinstance(statement, cst.SimpleStatementLine)
    tree = file.context.tree
    words = [last_name(arg.keyword) for arg in tree.within(statement, cst.Arg)]
    words += [each.value for each in tree.within(statement, cst.SimpleString)]
    return is_simple and conventions.looks_like_seed(*tree.labels(statement), *words)


def _is_default(term: cst.CSTNode, file: SourceFile) -> bool:
    taker = file.context.tree.call_taking(term)
    return taker is not None and argument(taker, "default") is term


def in_data(line: Place, kind: Varying, case: Case) -> Iterator[Repair]:
    calls = case.program.calls_at(line)
    for call in calls:
        callee = call.file.context.names.callee(call.node)
        if kind is Varying.HASH and callee == "builtins.hash":
            yield from _stable_hash(call, "other")
        elif kind is Varying.ENTROPY and callee in _SEEDED_INSTEAD:
            yield _from_random(call, callee)
    if kind is Varying.ENTROPY:
        yield from _named([c for c in calls if case.program.is_library_call(c)], case)


def _stable_hash(call: Call, cause: str) -> Iterator[Repair]:
    file, node = call
    if (value := first_argument(node)) is None:
        return
    editor, zlib = file.context.editor, write.module("zlib", file, node)
    known = file.context.values.of(value)
    text = f"str({editor.text(value)})"
    if isinstance(value, (cst.SimpleString, cst.FormattedString)):
        text = editor.text(value)
    elif known.kind is ValueKind.STRING and known.is_proved:
        text = editor.operand(value)
    changes = write.replace(node, file, code("{}.crc32({}.encode())", zlib, text))
    yield Repair(
        cause, file.place(node), "`hash()` changes with every run", "used `zlib.crc32`", changes
    )


def _from_random(call: Call, callee: str) -> Repair:
    file, node = call
    template = _SEEDED_INSTEAD[callee]
    modules = {n: write.module(n, file, node) for n in ("random", "uuid") if f"{{{n}}}" in template}
    arguments = ", ".join(file.context.editor.text(arg.value) for arg in node.args)
    text = template.format(arguments=arguments, **{n: m.text for n, m in modules.items()})
    changes = write.replace(
        node, file, Code(text, tuple(c for m in modules.values() for c in m.needs))
    )
    changes += () if "uuid" in modules else write.without_imports(node.func, file)
    problem = f"no seed reaches `{last_name(node.func)}`"
    return Repair("unseeded", file.place(node), problem, "drew from `random` instead", changes)


def _named(calls: list[Call], case: Case) -> Iterator[Repair]:
    """A library makes up a name or an id unless it is given one, and then computes with it."""
    for (file, node), names in case.parameters_of(calls).items():
        for name in filter(conventions.looks_like_identifier, names):
            if not argument(node, name, names.index(name)):
                stem = name.rpartition("_")[0] or "run"
                seeds = [
                    code(f'f"{stem}-{{{{{{}}}}}}"', s)
                    for s in case.seeds.at(file, node)[:1]
                    if not s.needs and '"' not in s.text
                ]
                for value in (*seeds, Code(f'"{stem}"'))[:1]:
                    yield Repair(
                        "unseeded",
                        file.place(node),
                        f"`{last_name(node.func)}` makes up a random `{name}` that steers it",
                        f"passed `{name}={value.text}`",
                        write.set_keyword(node, file, name, value),
                    )
