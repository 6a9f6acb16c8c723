"""What has changed since a run's code was stored."""

import sys
from collections.abc import Mapping
from typing import Any

from queuety_mp.api.origin import is_interactive
from queuety_mp.codec.definitions import MISSING, Definitions, look_up
from queuety_mp.codec.fingerprint import file_digest, quick_digest

Code = Mapping[str, Any]  # the note of a CODE record


def edited_since_stored(code: Code) -> list[str]:
    """Scripts and notebook names whose edits the stored code lacks."""
    edited = [path for path, was in code["scripts"].items() if file_digest(path) not in (was, None)]
    if is_interactive():
        for name, was in code.get("names", {}).items():
            now = look_up(sys.modules["__main__"], name)
            if now is not MISSING and was and quick_digest(now, Definitions()) != was:
                edited.append(name)
    return edited


def edited_modules(code: Code) -> list[str]:
    return [path for path, was in code["modules"].items() if file_digest(path) != was]


def differing(stored: Code, today: Code, field: str) -> list[str]:
    """Names that both have a digest for, and not the same one."""
    before = stored.get(field, {})
    return [name for name, digest in today[field].items() if before.get(name, digest) != digest]
