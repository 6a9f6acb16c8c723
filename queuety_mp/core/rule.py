"""The one rule by which every step settles: k of n."""

from enum import Enum, auto
from typing import NamedTuple

from queuety_mp.core.plan import ForEachMode, StepPlan


class Verdict(Enum):
    OPEN = auto()
    MET = auto()
    OUT_OF_REACH = auto()


class Rule(NamedTuple):
    needed: int
    runs_all: bool = False  # holds back the verdict until every branch has ended

    def verdict(self, succeeded: int, still_open: int) -> Verdict:
        if self.runs_all and still_open:
            return Verdict.OPEN
        if succeeded >= self.needed:
            return Verdict.MET
        return Verdict.OPEN if succeeded + still_open >= self.needed else Verdict.OUT_OF_REACH


def rule_for(step: StepPlan, total: int) -> Rule:
    if step.is_race:
        return Rule(step.quorum or 1)
    if step.mode == ForEachMode.ALL_SETTLED:
        return Rule(0, runs_all=True)
    return Rule(total, runs_all=step.keep_going)
