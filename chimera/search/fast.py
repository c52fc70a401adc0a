"""A fast search, from its first result to its last member."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from chimera.core.speed import Speed
from chimera.core.tasks import ALL_ROWS, Budget, Solve
from chimera.core.trials import Trial
from chimera.models.network.family import Sources
from chimera.models.network.scratch import linear_model
from chimera.search.colony import Bees, Colony
from chimera.search.course import Course
from chimera.search.frozen import FrozenStage
from chimera.search.members import Members
from chimera.search.race import Race
from chimera.search.runoff import fully_scored, run_off
from chimera.search.standings import Standings
from chimera.search.vote import Ballot


def fast_search(
    course: Course,
    sources: Sources,
    bees: Bees,
    key: str,
    searches_left: int = 1,
    veterans: Sequence[Trial] = (),
    ballot: Ballot | None = None,
) -> Iterator[Colony]:
    """Like `search`. In the last colony, the voters and the finalists are the population."""
    kept = (
        *_first_result(course, sources, key),
        *(t for t in veterans if t.task.scored == ALL_ROWS),
    )
    yield (settled := Colony((), kept))
    speed = course.clock(f"{key}/race")
    course = replace(course, reserve=max(speed.left or 0, 0) * (1 - 1 / searches_left))
    if (total := course.left(speed)) <= 0 and kept:
        return
    if ballot and sources.readable:
        stage = FrozenStage(course, sources, ballot, bees, f"{key}/read")
        for colony in stage.run(speed):
            yield (settled := replace(colony, archive=kept))
        sources, speed = stage.to_train(), course.clock(f"{key}/train")
        if settled.population and course.left(speed) < course.tuning.race_share / 2 * total:
            return
    if not (sources.scratch or sources.checkpoints):
        return
    for colony in _train(course, sources, bees, key, speed, veterans):
        yield Colony(
            settled.population + colony.population,
            settled.archive + colony.archive,
            settled.accepted | colony.accepted,
        )


def _train(
    course: Course, sources: Sources, bees: Bees, key: str, speed: Speed, veterans: Sequence[Trial]
) -> Iterator[Colony]:
    final, course = course, replace(course, sample=course.raced or course.sample)
    race = Race(course, sources, bees, key)
    for _ in race.run(speed, veterans):
        racing, retired = (
            [entrant.trial for entrant in part] for part in (race.field, race.retired)
        )
        yield Colony(tuple(racing), tuple(retired), frozenset(race.accepted))
    if not (entrants := race.field + race.retired):
        return
    standings = Standings(entrants, course.judge, course.tuning)
    contenders, others, sized = standings.contenders(), [], []
    if default := standings.overtaker(course.rows):
        contenders = [default, *(entrant for entrant in contenders if entrant is not default)]
    elif undecided := standings.undecided():
        field = run_off(course, undecided, race.seconds, race.scored, f"{key}/runoff")
        sized = [entrant.genome for entrant in field if entrant not in undecided]
        field += [] if standings.leader in undecided else [standings.leader]
        standings = Standings(field, course.judge, course.tuning)
        contenders = standings.contenders()
        others = [entrant for entrant in field if entrant not in contenders]
    scored = fully_scored(course, [e.trial for e in (*contenders, *others)], f"{key}/scored")
    archive = (*(entrant.trial for entrant in race.retired), *scored)
    members: list[Trial] = []
    yield Colony((), archive, frozenset(race.accepted))
    finalists = [replace(e, trial=trial) for e, trial in zip(contenders, scored, strict=False)]
    for trials in Members(final, finalists, sized, f"{key}/final"):
        members += trials
        yield Colony(tuple(members), archive, frozenset(race.accepted))


def _first_result(course: Course, sources: Sources, key: str) -> list[Trial]:
    """A closed-form fit, scored on all rows, before anything that a slow machine could spoil."""
    if not sources.scratch or not (genome := linear_model(sources.task, course.space)):
        return []
    budget = Budget(min(course.rows, course.tuning.few_rows), 1)
    trials = course.evaluate([Solve(f"{key}/linear", genome, course.sample, budget=budget)])
    return [trial for trial in trials if not trial.failure]
