"""Tells the pool which files a process has imported, so that it can see when they change."""

import sys

from queuety_mp.codec.modules import file_of, is_library

_seen: set[str] = set()
_count = 0


def new_files() -> list[str]:
    global _count
    if len(sys.modules) == _count:
        return []
    _count = len(sys.modules)
    files = []
    for name in set(sys.modules) - _seen:
        _seen.add(name)
        path = file_of(sys.modules.get(name))
        if not path or name == "__main__" or name.partition(".")[0] in _NEVER_EDITED:
            continue
        # Reinstalling a library replaces its top-level module along with the rest.
        if "." not in name or not is_library(path):
            files.append(path)
    return files


_NEVER_EDITED = {*sys.stdlib_module_names, "queuety_mp"}
