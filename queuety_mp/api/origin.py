"""Where a run's code came from, and how to tell its user what to do next."""

import os
import shlex
import sys
from collections.abc import Mapping
from typing import Any

from queuety_mp.codec.modules import file_of, is_library
from queuety_mp.display.surroundings import in_notebook
from queuety_mp.store.folder import RunFolder
from queuety_mp.store.root import Store
from queuety_mp.text import printable

running_as_command = False
loaded_from: str | None = None  # the FILE.py:NAME or MODULE:NAME that the command line loaded
_names_at_first_call: dict[str, int] = {}


def script_path() -> str | None:
    path = file_of(sys.modules.get("__main__"))
    real = path and os.path.isfile(path) and not is_library(path)
    # A console script, such as pytest's, is not where its user's workflows are.
    installed = real and os.path.dirname(str(path)) == os.path.dirname(sys.executable)
    return os.path.abspath(str(path)) if real and not installed else None


def is_interactive() -> bool:
    return in_notebook() or hasattr(sys, "ps1")


def describe_origin(subject: object, call: int) -> dict[str, Any]:
    """`subject` is the workflow or the mapped function; `call` counts this process's runs."""
    names = list(vars(sys.modules["__main__"]).items())
    variable = next((name for name, value in names if value is subject and name[0] != "_"), None)
    script, target = script_path(), loaded_from
    if call == 1:
        _names_at_first_call.update((name, id(value)) for name, value in names)
    if script and not target:
        # Loading the file stops at its first call, and takes from there any options of a map.
        if call == 1 and (variable is None or callable(subject)):
            target = script
        elif variable and _names_at_first_call.get(variable) == id(subject):
            target = f"{script}:{variable}"
    argv = sys.argv[1:] if script and not loaded_from else []
    return {
        "script": script,
        "variable": variable,
        "target": target,
        "call": call,
        "argv": argv,
        "by_command": bool(loaded_from),
    }


def next_step(
    verb: str, folder: RunFolder, origin: Mapping[str, Any] | None = None, **extra: Any
) -> str:
    """How to resume or retry: a call in a notebook, or else a command for any directory.

    With `origin`, it supplies today's code.
    """
    out_of_reach = origin and not origin["target"] and (origin["script"] or not running_as_command)
    if is_interactive() or out_of_reach:
        return _as_call(verb, folder, origin, extra)
    words = [verb, folder.id, "--store", folder.store_path]
    if origin:
        words += ["--workflow", origin["target"] or "FILE.py:NAME"]
    if "from_step" in extra:
        words += ["--from", extra["from_step"]]
    if "stored_code" in extra:
        words.append("--stored-code")
    return command(*words)


def command(*words: str) -> str:
    """This installation's own command, by its short name only if that is what the name finds."""
    ours = os.path.join(os.path.dirname(sys.executable), "queuety-mp")
    if not os.path.exists(ours):
        return shlex.join([sys.executable, "-m", "queuety_mp", *words])
    candidates = (os.path.join(directory, "queuety-mp") for directory in os.get_exec_path())
    on_path = next(filter(os.path.exists, candidates), None) == ours
    return shlex.join(["queuety-mp" if on_path else ours, *words])


def _as_call(
    verb: str, folder: RunFolder, origin: Mapping[str, Any] | None, extra: Mapping[str, Any]
) -> str:
    arguments = [repr(folder.id)]
    if origin:
        arguments.append(f"workflow={origin['variable'] or '...'}")
    arguments += [f"{name}={value!r}" for name, value in extra.items()]
    if folder.store_path != Store().path:
        arguments.append(f"store={folder.store_path!r}")
    return f"qmp.{verb}_workflow({', '.join(arguments)}).result()"


def tell(message: str) -> None:
    print(f"queuety-mp: {printable(message, multiline=True)}", file=sys.stderr, flush=True)
