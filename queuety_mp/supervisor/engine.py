"""One turn of the supervisor's loop: hear the pools, advance the runs, hand out work, save."""

import itertools
import time
from collections.abc import Callable

from queuety_mp.errors import QueuetyError
from queuety_mp.pool.base import NEVER, Pool
from queuety_mp.records import Status
from queuety_mp.store import lock
from queuety_mp.store.syncer import Syncer
from queuety_mp.supervisor.crew import Crew
from queuety_mp.supervisor.live import LiveRun
from queuety_mp.supervisor.memory import SegmentManager
from queuety_mp.supervisor.scheduler import Scheduler
from queuety_mp.wire.messages import Broken, Environment, Event, Finished, Gone, Said, Start, Wanted

_IDLE_SECONDS = 180.0


class Engine:
    def __init__(
        self,
        make_pool: Callable[[Start], Pool],
        announce: Callable[[Finished], None],
        manager: SegmentManager | None,
    ) -> None:
        self.runs: dict[LiveRun, Crew] = {}
        self.crews: dict[Crew, tuple[Environment, str | None]] = {}
        self._make_pool = make_pool
        self._announce = announce
        self._manager = manager
        self._scheduler = Scheduler(self.runs)
        self._syncer = Syncer()
        self._numbers = itertools.count(1)

    def start(self, order: Start, held: int) -> None:
        manager = None if order.scheduler else self._manager
        try:
            run = LiveRun(next(self._numbers), order, held, self._syncer, manager)
        except (QueuetyError, OSError) as error:
            lock.release(held)
            self._announce(Finished(order.token, str(error)))
            return
        crew = self.runs[run] = self._crew_for(order)
        crew.runs.add(run)

    def interrupt(self, wanted: Callable[[Start], bool], reason: str = "") -> None:
        for run in self.runs:
            if wanted(run.order):
                run.machine.stop(Status.INTERRUPTED, reason)

    def abandon(self) -> None:
        """Let go of every run as a kill would. An interrupt may have broken off any turn."""
        while self.runs:
            run, _ = self.runs.popitem()
            run.machine.ending = None
            run.machine.stop(Status.INTERRUPTED)
            run.close()
            self._announce(Finished(run.order.token))
        while self.crews:
            self.crews.popitem()[0].pool.close()

    def wind_down(self) -> None:
        """Let every crew go as soon as it has no run."""
        for crew in self.crews:
            crew.superseded = True

    def turn(self) -> float:
        """Returns how long nothing is due for."""
        due = NEVER
        for crew in self.crews:
            crew.pool.tick(time.monotonic())
            now = time.monotonic()
            while crew.pool.events:
                self._hear(crew, crew.pool.events.popleft(), now)
        now = time.monotonic()
        for run, crew in self.runs.items():
            run.advance(now, crew.pool.batch_seconds)
            self._scheduler.stop_unwanted(run)
        for run in list(self.runs):
            due = min(due, self._save(run, now))
        # Outcomes are with the kernel before anything that depends on them starts.
        due = min(due, self._scheduler.assign(now))
        for crew in list(self.crews):
            due = min(due, crew.give_back_idle(now), crew.pool.due)
            if not (crew.runs or crew.members):
                del self.crews[crew]
                crew.pool.close()
        return due - time.monotonic()

    def _save(self, run: LiveRun, now: float) -> float:
        was_going = run.machine.ending is None
        due = run.save(now)
        if run.machine.finished and run.publish():
            self.runs.pop(run).forget(run)
            run.close()
            self._announce(Finished(run.order.token))
            return NEVER
        return now if was_going and run.machine.ending else due

    def _hear(self, crew: Crew, event: Event, now: float) -> None:
        if isinstance(event, Gone):
            self._scheduler.lose(crew.members.pop(event.worker), now)
        elif isinstance(event, Said):
            for run in crew.runs:
                if event.run in (run.number, None):
                    run.output.write(event.entry)
        elif isinstance(event, Broken):
            crew.superseded = True
            for run in crew.runs:
                run.machine.stop(Status.INTERRUPTED, event.reason)
        elif not isinstance(event, Wanted):
            self._scheduler.hear(event, now)

    def _crew_for(self, order: Start) -> Crew:
        key = (order.environment, order.scheduler)
        for crew, its_key in self.crews.items():
            if its_key == key and not crew.superseded and not crew.pool.is_stale():
                return crew
        for crew, (_, scheduler) in self.crews.items():
            crew.superseded |= scheduler == order.scheduler
        variables = dict(order.environment.variables)
        idle_seconds = float(variables.get("QUEUETY_MP_IDLE_SECONDS", _IDLE_SECONDS))
        crew = Crew(self._make_pool(order), idle_seconds)
        self.crews[crew] = key
        return crew
