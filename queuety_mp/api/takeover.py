"""Prepares a stored run to go on: what is kept, whose code runs, and what the user is told."""

import time
from collections.abc import Mapping
from typing import Any

from queuety_mp.api import changes, packing
from queuety_mp.api import origin as origins
from queuety_mp.api.definition import Definition
from queuety_mp.api.handover import Claim, amend, hand_over
from queuety_mp.api.launch import refusing_what_cannot_travel
from queuety_mp.api.origin import next_step, tell
from queuety_mp.api.run import Run
from queuety_mp.codec.blobs import Blobs
from queuety_mp.codec.codec import Codec
from queuety_mp.codec.definitions import Definitions
from queuety_mp.codec.rebuild import PYTHON
from queuety_mp.core.history import Visit
from queuety_mp.core.lineup import differences
from queuety_mp.errors import RunConflict, writing_to
from queuety_mp.records import Kind, Record, Status
from queuety_mp.results.reader import read_history
from queuety_mp.store.folder import RunFolder
from queuety_mp.text import counted, suggestion


def claim_run(folder: RunFolder) -> Claim | None:
    """None if the run is live. An owner that is letting go of it is waited for."""
    while (held := folder.acquire()) is None:
        summary = folder.summary()
        if summary.status == Status.RUNNING and not summary.reason:
            return None
        time.sleep(0.01)
    return Claim(held)


class Takeover:
    """Raises if the run cannot go on as asked. Nothing is written until `proceed`."""

    def __init__(
        self,
        folder: RunFolder,
        today: Definition | None,
        *,
        retry: bool,
        from_step: str | None = None,
    ) -> None:
        self.folder = folder
        self.history = history = read_history(folder)
        self.plan = today.plan() if today else history.plan
        self._today = today
        self._retry = retry
        self._from_step = from_step
        self._stored = history.code[-1]
        self._verb = "retry" if retry else "resume"
        if from_step is not None and from_step not in history.entrances:
            known = from_step in history.plan.names
            hint = "It has not run yet." if known else suggestion(from_step, history.entrances)
            raise RunConflict(f"run {folder.id} cannot go back to step {from_step!r}. {hint}")
        if today and (found := differences(history, self.plan, from_step)):
            redo = next_step(
                "retry", folder, self._stored["origin"], from_step=history.plan.names[0]
            )
            raise RunConflict(
                f"run {folder.id} does not line up with this workflow: {'; '.join(found)}. "
                f"Nothing is lost: put that back, or redo the run from a step before it: {redo}"
            )

    def vet_stored_code(self, *, insisted: bool) -> list[str]:
        """Refuses stored code that cannot or should not run; returns what to say about it."""
        stored, folder = self._stored, self.folder
        extra: dict[str, Any] = {"from_step": self._from_step} if self._from_step else {}
        with_todays = next_step(self._verb, folder, stored["origin"], **extra)
        if stored["python"] != PYTHON or not stored["bundle"]:
            why = f"was stored by {stored['python']}, and this is {PYTHON}"
            why = why if stored["bundle"] else "could not be stored"
            raise RunConflict(
                f"the code of run {folder.id} {why}. "
                f"Its results are safe. Go on with today's code: {with_todays}"
            )
        notices = []
        if edited := ", ".join(changes.edited_since_stored(stored)):
            if self._retry and not insisted:
                raise RunConflict(
                    f"{edited} has changed since run {folder.id} stored its code. Choose:\n"
                    f"  Today's code:    {with_todays}\n"
                    f"  The stored code: {next_step('retry', folder, stored_code=True, **extra)}"
                )
            notices.append(
                f"{edited} has changed, but the stored code runs. For today's: {with_todays}"
            )
        elif self._retry and stored["keys"]:
            notices.append(f"retrying run {folder.id} with the code that it stored")
        if modules := ", ".join(changes.edited_modules(stored)):
            notices.append(
                f"{modules} has changed since run {folder.id} began, and runs as it is now"
            )
        return notices

    def preview(self) -> list[str]:
        """A line for each step: what is kept, and what would run."""
        history = self.history
        kept = self._kept()
        current = None if self._from_step else history.visit
        lines = []
        for name in self.plan.names:
            visit = kept.get(name)
            if visit is None or (visit is current and not visit.total):
                lines.append(f"{name}: would run")
            elif visit is not current:
                lines.append(f"{name}: kept")
            elif visit.settled_at:
                lines.append(
                    f"{name}: {counted(visit.succeeded, 'result')} kept; its reducer would run"
                )
            else:
                left = visit.total - visit.succeeded - (0 if self._retry else visit.failed)
                lines.append(
                    f"{name}: {counted(visit.succeeded, 'result')} kept; {left:,} would run"
                )
        return lines

    def proceed(
        self,
        claim: Claim,
        options: Mapping[str, Any],
        origin: Mapping[str, Any] | None = None,
        definitions: Definitions | None = None,
    ) -> Run:
        records, path = [], self._stored["path"]
        if self._today:
            assert origin
            definitions = definitions or Definitions()
            packing.adopt_todays(
                definitions, (k for code in self.history.code for k in code["keys"])
            )
            codec = Codec(Blobs(self.folder.files_path), definitions)
            keyed, inline = bool(self.folder.header.key), options.get("inline", False)
            with refusing_what_cannot_travel():
                code = packing.pack_code(codec, self._today, origin, keyed=keyed, inline=inline)
            path = code["path"] = list(dict.fromkeys([*code["path"], *path]))
            self._vet_captured_values(code)
            records.append(Record(Kind.CODE, code))
        if self._from_step:
            records.append(
                Record(Kind.ENTER, {"step": self._restart(), "back_to": self._from_step})
            )
        elif self._retry and not self.history.completed:  # its owner died before saying so
            records.append(Record(Kind.RETRY))
        with writing_to(self.folder.store_path):
            amend(self.folder, self.history.offset, records)
        live_code = self._today and self._today.code()
        return hand_over(self.folder, claim, path, options, definitions, live_code)

    def _vet_captured_values(self, today: Mapping[str, Any]) -> None:
        """Kept results were made with the old values, which the user may not have meant to mix."""
        stored, first = self._stored, self.history.code[0]["origin"]
        other = changes.differing(stored, today, "captured")
        if origins.loaded_from and first["script"] and first["call"] > 1:
            # The file was loaded up to its first run, and this one was started later.
            other += [name for name, digest in today["captured"].items() if digest is None]
            if other:
                call = next_step(self._verb, self.folder, {**first, "target": None})
                raise RunConflict(
                    f"run {self.folder.id} was not the first that its script started, and loading "
                    f"stops at the first, where {other[0]} may have another value. In the "
                    f"script, put this in place of the call that started it: {call}"
                )
        if other and any(visit.succeeded for visit in self._kept().values()):
            tell(f"{', '.join(other)} has changed; the results that are kept used the old value")

    def _kept(self) -> Mapping[str, Visit]:
        return self.history.visits_before(self._from_step)

    def _restart(self) -> str:
        """The step that now stands where `from_step` stood, so that new steps before it run too."""
        assert self._from_step
        stored, before = self.history.plan.names, self._kept()
        position = stored.index(self._from_step)
        if self.plan.names[:position] != stored[:position]:
            position = max((stored.index(name) + 1 for name in before), default=0)
        if position >= len(self.plan.steps):
            raise RunConflict(f"this workflow has no step to run in place of {self._from_step!r}")
        return self.plan.names[position]
