"""Whether today's workflow can take over what an earlier one finished."""

from collections.abc import Iterator, Sequence

from queuety_mp.core.history import History, Visit
from queuety_mp.core.plan import Plan, StepKind, StepPlan


def differences(history: History, today: Plan, from_step: str | None) -> list[str]:
    """What stops the steps already entered from lining up. Later steps may change freely."""
    stored = history.plan
    kept = history.visits_before(from_step)
    reach = max((stored.names.index(name) + 1 for name in kept), default=0)
    found = []
    for position, was in enumerate(stored.steps[:reach]):
        now = today.steps[position] if position < len(today.steps) else None
        if now is None or (now.name, now.kind) != (was.name, was.kind):
            found.append(f"step {position + 1} was {_shown(was)} and is now {_shown(now)}")
        elif was.name in kept:
            found.extend(_step_differences(was, now, kept[was.name]))
            if _moved(position, stored.steps, today.steps):
                found.append(f"step {position + 1}, {was.name!r}, {_AMBIGUOUS}: give it a name=")
    return found


_AMBIGUOUS = "is named only by its place, and may now be another one"


def _step_differences(was: StepPlan, now: StepPlan, visit: Visit) -> Iterator[str]:
    if was.items_key != now.items_key:
        yield f"step {was.name!r} ran over {was.items_key!r} and now runs over {now.items_key!r}"
    if visit.settled_at and was.result_key != now.result_key:
        yield f"step {was.name!r} has stored {was.result_key!r} and now names {now.result_key!r}"
    if was.kind != StepKind.PARALLEL:
        return
    before, after = (sorted(step.handlers, key=lambda h: h.name) for step in (was, now))
    names_before, names_after = ([h.name for h in group] for group in (before, after))
    if names_before != names_after:
        yield f"step {was.name!r} ran {names_before} and now runs {names_after}"
        return
    for position, handler in enumerate(before):
        if handler.name in visit.updates and after[position].identity != handler.identity:
            yield f"in step {was.name!r}, the finished {handler.name!r} {_AMBIGUOUS}"


def _moved(position: int, before: Sequence[StepPlan], after: Sequence[StepPlan]) -> bool:
    """A step named by its place has changed, and not plainly by an edit where it stands."""
    was, now = before[position].identity, after[position].identity
    if not was or not now or was == now:
        return False
    return (
        len(before) != len(after)
        or any(step.identity == was for step in after)
        or any(step.identity == now for step in before)
    )


def _shown(step: StepPlan | None) -> str:
    return f"{step.kind} {step.name!r}" if step else "missing"
