"""Rates and sizes, short enough to read at a glance."""


def rate(count: float) -> str:
    """An average. It is 0 only if nothing happened."""
    if count >= 100 or count == int(count):
        return f"{count:,.0f}"
    return (
        "<0.01" if count < 0.01 else f"{count:.{1 if count >= 10 else 2}f}".rstrip("0").rstrip(".")
    )


def byte_size(count: float) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{rate(count)} B"
