"""What an explainer returns, and how that becomes the divergence of a report."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from detlint.runtime.compare.causes import catalogue
from detlint.runtime.compare.causes.catalogue import Reason
from detlint.runtime.compare.report import Divergence, Evidence, Side
from detlint.runtime.compare.source_facts import Suspect, Varying
from detlint.runtime.store.layout import Place
from detlint.runtime.store.trace import Event

Shown = tuple[Event | None, Event | None]

_REASONS = {
    Varying.LISTING: Reason.LISTING_ORDER,
    Varying.COMPLETION: Reason.COMPLETION_ORDER,
    Varying.SET: Reason.SET_ORDER,
    Varying.CLOCK: Reason.CLOCK,
    Varying.PROCESS_ID: Reason.PROCESS_ID,
    Varying.ENTROPY: Reason.SYSTEM_ENTROPY,
    Varying.HASH: Reason.HASH,
    Varying.ADDRESS: Reason.ADDRESS,
    Varying.NUMBA: Reason.NUMBA_GENERATOR,
    Varying.THREAD: Reason.THREADS_COLLECT,
    Varying.RELOAD: Reason.READ_BACK,
    Varying.UNFILLED_ARRAY: Reason.UNFILLED,
    Varying.UNFILLED_TENSOR: Reason.UNFILLED,
}


@dataclass(frozen=True)
class Explanation:
    """A reason, with its places and the values that its words need."""

    reason: Reason
    shown: Shown  # what each run does where they part
    origin: Place | None = None  # the line to change
    details: Mapping[str, object] = field(default_factory=dict)
    evidence: Evidence | None = None  # if it is not the reason's usual one
    site: Place | None = None  # if it is not the line of `shown`
    has_sides: bool = True  # False if the two events would prove nothing to a reader
    culprit: Event | None = None
    caller: Place | None = None
    suspects: tuple[Suspect, ...] = ()
    blames_suspect: bool = False  # whether the first suspect is good enough to lead the report
    settled: bool = True
    doubted: str = ""

    @property
    def message(self) -> str:
        return self.reason.value.message.format_map(self.details)

    @property
    def help(self) -> str:
        return self.reason.value.help.format_map(self.details)

    @property
    def rule(self) -> str | None:
        return self.reason.value.rule

    def divergence(self) -> Divergence:
        wording = self.reason.value
        found = Divergence.at(self.shown, wording.cause, self.message, self.help, self.origin)
        found = replace(
            found,
            rule=wording.rule,
            site=self.site or found.site,
            sides=found.sides if self.has_sides else (None, None),
            settled=self.settled and wording.settled,
            culprit=Side.of(self.culprit) if self.culprit else None,
            caller=self.caller,
            evidence=self.evidence or wording.evidence,
            reason=self.reason.name.lower(),
            symptom=wording.symptom,
            suspects=self.suspects,
            doubted=self.doubted,
        )
        return (
            suspecting(found, self.suspects[0]) if self.blames_suspect and self.suspects else found
        )


def suspecting(known: Divergence, suspect: Suspect) -> Divergence:
    return with_suspicion(known, _reason(known, suspect), suspect.place)


def with_suspicion(
    known: Divergence, reason: Reason, origin: Place | None, **details: object
) -> Divergence:
    """What is known, followed by a guess at what lies behind it."""
    suspicion = reason.value.message.format_map(details)
    message = catalogue.SUSPICION.format(known=known.message, suspicion=suspicion)
    return _reworded(known, reason, origin, message, Evidence.SUSPECTED)


def not_repeated(found: Divergence) -> Divergence:
    wording = Reason.NOT_REPEATED.value
    return replace(found, message=f"{found.message} {wording.message}", help=wording.help)


def confirming(known: Divergence, suspect: Suspect, *others: Suspect) -> Divergence:
    reason = _reason(known, suspect)
    pin = catalogue.PINS[suspect.kind]
    message = catalogue.CONFIRMATION.format(suspicion=reason.value.message, pin=pin)
    if suspect.place and suspect.kind in (Varying.SET, Varying.HASH):  # a seed is not for one line
        message += catalogue.NEAREST
    for other in others:
        words = _reason(known, other).value.message
        message += catalogue.FURTHER_CAUSE.format(line=other.place, suspicion=words)
    return _reworded(known, reason, suspect.place, message, Evidence.CONFIRMED)


def by_threads(known: Divergence) -> Divergence:
    reason = Reason.THREADED_KERNEL
    return _reworded(known, reason, known.origin, reason.value.message, Evidence.CONFIRMED)


def _reason(known: Divergence, suspect: Suspect) -> Reason:
    if suspect.kind is Varying.SET and suspect.place is None:
        return Reason.STRING_HASHES
    if suspect.kind is Varying.ENTROPY and suspect.place:  # Numba seeds itself from the system
        kernels = (s.place for s in known.suspects if s.kind is Varying.NUMBA)
        if any(each and f"{each.function}(" in suspect.place.text for each in kernels):
            return Reason.NUMBA_GENERATOR
    if suspect.kind is Varying.HASH and known.cause == "order":
        return Reason.STRING_HASHES  # it is a key to sort by
    return _REASONS[suspect.kind]


def _reworded(
    known: Divergence, reason: Reason, origin: Place | None, message: str, evidence: Evidence
) -> Divergence:
    wording = reason.value
    return replace(
        known,
        cause=wording.cause,
        message=message,
        help=wording.help,
        rule=wording.rule,
        origin=origin,
        evidence=evidence,
        reason=reason.name.lower(),
        settled=True,
        culprit=None,
        caller=None,
        known=known,
    )
