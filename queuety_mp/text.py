"""Small pieces of wording that messages share."""

from collections.abc import Iterable

# C0 and C1 controls, which a terminal would obey, and the overrides that reorder text.
_CONTROLS = [*range(0x20), *range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A)]
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in [*_CONTROLS, *range(0xD800, 0xE000)]}
_ESCAPES_KEEPING_LAYOUT = {code: shown for code, shown in _ESCAPES.items() if code not in (9, 10)}
_ROUNDS_TO_1000 = 999.5  # at three figures, which would be written 1e+03


def printable(text: str, *, multiline: bool = False) -> str:
    """Spell out control characters, so that users' text cannot drive a terminal."""
    return text.translate(_ESCAPES_KEEPING_LAYOUT if multiline else _ESCAPES)


def clip(text: str, limit: int) -> str:
    """Drop the middle: the end of a path or a traceback matters as much as its start."""
    if len(text) <= limit:
        return text
    half = (limit - 3) // 2
    return f"{text[:half]}...{text[-half:]}"


def counted(count: int, noun: str) -> str:
    suffix = "" if count == 1 else "es" if noun.endswith(("ch", "ss")) else "s"
    return f"{count:,} {noun}{suffix}"


def suggestion(wrong: object, choices: Iterable[str]) -> str:
    """A sentence that names the nearest choice, or else lists them."""
    from difflib import get_close_matches

    known = sorted(choices)
    if nearest := get_close_matches(str(wrong), known, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {clip(', '.join(known), 400)}." if known else "There are none."


def byte_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < _ROUNDS_TO_1000:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} TB"


def duration(seconds: float) -> str:
    if seconds * 1e6 < _ROUNDS_TO_1000:
        return f"{seconds * 1e6:.3g} µs"
    if seconds * 1e3 < _ROUNDS_TO_1000:
        return f"{seconds * 1e3:.3g} ms"
    if seconds < 60:
        return f"{seconds:.3g} s"
    minutes = int(seconds // 60)
    if minutes < 60:
        return f"{minutes} min {int(seconds % 60)} s"
    if minutes < 48 * 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes // (24 * 60)} days"
