"""Sends SIGKILL at random moments of each kind of work."""

import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise
from random import Random

from testkit import servers
from testkit.figures import NAMES, Measured

from .context import Context, measured
from .gateways import TIMEOUT_SECONDS
from .jobs import JOBS, Job

_KILLS = {"sqlite": 1_000, "postgresql": 1_000, "mariadb": 200, "mysql": 200}
_POLL_SECONDS = 0.002


@dataclass(frozen=True)
class _Outcome:
    was_killed: bool  # after its first stage had begun, and before its work was done
    was_writing: bool
    stages: list[float]  # the seconds from each stage to the next, or to the end


def kills(context: Context) -> Measured:
    landed: dict[str, list[_Outcome]] = {}
    others = Counter[str]()
    with servers.start(context.kind, durable=True) as server:
        ends_at, shares = time.monotonic(), sum(JOBS[name].share for name in context.jobs)
        for name in context.jobs:
            ends_at += context.seconds * JOBS[name].share / shares
            with closing(JOBS[name](server, context.folder, context.rng)) as job:
                wanted = context.scaled(_KILLS[context.kind] * job.share // 100)
                landed[job.title] = _kill_repeatedly(job, wanted, ends_at, context.rng)
                others.update(job.figures)
            print(f"{name}: {len(landed[job.title])} kills", flush=True)
    every = [outcome for outcomes in landed.values() for outcome in outcomes]
    figures = {f"Kills of {title}": len(outcomes) for title, outcomes in landed.items()}
    figures["Kills in all"] = len(every)
    figures["Of those, in the middle of a write of data"] = sum(outcome.was_writing for outcome in every)
    result = measured(figures | others, {NAMES[context.kind]: server.version})
    result.scale = len(every) / _KILLS[context.kind]
    return result


def _kill_repeatedly(job: Job, wanted: int, ends_at: float, rng: Random) -> list[_Outcome]:
    job.new_stores()
    job.prepare()
    stages = _attempt(job, None).stages  # a run with no kill, to time its stages
    job.check_when_done()

    def moment() -> tuple[int, float]:
        # Picking a stage first, and then a time within it, makes sure that short stages are hit too.
        stage = rng.randrange(len(stages))
        return stage, rng.uniform(0, stages[stage])

    def wants_more() -> bool:
        return not landed or (len(landed) < wanted and time.monotonic() < ends_at)

    landed: list[_Outcome] = []
    while wants_more():
        job.prepare()
        while (outcome := _attempt(job, moment() if wants_more() else None)).was_killed:
            landed.append(outcome)
            if not job.check_after_kill():
                break
        else:
            job.check_when_done()
    return landed


def _attempt(job: Job, moment: tuple[int, float] | None) -> _Outcome:
    with job.attempt() as (target, is_unfinished):
        give_up_at, was_killed = time.monotonic() + TIMEOUT_SECONDS, False
        began: list[float] = []  # when each stage was seen to have begun
        while is_unfinished() and target.process.is_alive():
            time.sleep(_POLL_SECONDS)
            now = time.monotonic()
            began += [now] * (job.stages_begun(target) - len(began))
            if now > give_up_at:
                raise TimeoutError(f"The work of {job.title} hangs: {target.log.read_text()}")
            if moment and len(began) > moment[0] and now >= began[moment[0]] + moment[1]:
                was_killed = job.kill(target)
        stages = [end - start for start, end in pairwise([*began, time.monotonic()])]
    return _Outcome(was_killed and is_unfinished(), target.is_writing, stages)
