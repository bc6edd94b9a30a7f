"""From cells to statistics: which runs count, and the notes that go under the tables."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence

from igym import formatting
from igym.creativity import Judgement
from igym.experiments.analysis.judgements import one_judge
from igym.experiments.analysis.samples import Observation
from igym.experiments.analysis.statistics import Statistics, summarise
from igym.experiments.cells import Cell, differences
from igym.experiments.plan import AGENTS_OWN, Plan, spell
from igym.tasks.score import FAILURE_RATIO

SCRIPTED = "The replies were scripted: these figures say nothing about any model."
NO_LIMIT = "With no limit set, each agent stops by its own rule, so their budgets are not equal."


def statistics_of(plan: Plan, cells: Sequence[Cell]) -> Statistics:
    """The statistics of an experiment. No winner is named while a run is unfinished."""
    judged, other_judges = one_judge(plan, cells)
    observations = [_observe(cell, judged.get(cell.id)) for cell in cells if cell.counted]
    figures = summarise(
        list(plan.tasks.values()), list(plan.arms), observations, _uncounted(plan, cells)
    )
    if waiting := sum(cell.unfinished for cell in cells):
        # Runs that end early are no fair sample of the rest, whichever command began them.
        verdict = f"{waiting} of {len(cells)} runs have not ended, so no winner is named yet."
        pairs = [dataclasses.replace(pair, better=None, ahead=None) for pair in figures.pairs]
        figures = dataclasses.replace(figures, winner=None, verdict=verdict, pairs=pairs)
    elif left := sum(not cell.counted for cell in cells):
        verdict = f"{figures.verdict} This leaves out {left} of the {len(cells)} runs."
        figures = dataclasses.replace(figures, verdict=verdict)
    judging = _judging(list(judged.values()), other_judges, observations)
    return dataclasses.replace(
        figures,
        notes=[*_circumstances(plan, cells), *judging, *figures.notes],
        scripted=_scripted(cells) or any(each.scripted for each in judged.values()),
        judge=next((each.judge for each in judged.values()), None),
    )


def _uncounted(plan: Plan, cells: Sequence[Cell]) -> list[str]:
    """In an experiment with a model, the arms that never called it. They may have used another."""
    ended = {cell.label for cell in cells if cell.counted}
    called = {cell.label for cell in cells if cell.result and cell.result.usage.calls}
    with_model = any(arm.model for arm in plan.arms.values())
    return [label for label in plan.arms if with_model and label in ended - called]


def _programs(cells: Sequence[Cell]) -> Iterator[str]:
    """Notes on the outside programs that each contestant ran."""
    for label in dict.fromkeys(cell.label for cell in cells):
        results = [cell.result for cell in cells if cell.result and cell.label == label]
        if versions := sorted({v for each in results for v in each.programs.values() if v}):
            yield f"{label} ran in version {' and '.join(versions)}."
        if efforts := sorted({effort for each in results for effort in each.reasoning_efforts}):
            yield f"{label} asked for the reasoning effort {' and '.join(efforts)}."


def _scripted(cells: Sequence[Cell]) -> bool:
    return any(cell.result and cell.result.scripted for cell in cells)


def _observe(cell: Cell, judgement: Judgement | None) -> Observation:
    """The figures of a cell that counts."""
    result = cell.result
    assert result
    run = Observation(
        cell.task,
        cell.label,
        cell.seed,
        False,
        usage=result.usage,
        seconds=result.seconds,
        cell=cell.id,
        cpu_seconds=result.cpu_seconds,
    )
    if not result.feasible:
        return run
    novelty = judgement.novelty if judgement else None
    ratio = result.ratio and max(result.ratio, FAILURE_RATIO)  # 0.1.0 stored lower ones
    return dataclasses.replace(
        run, valid=True, score=result.score, gain=result.gain, ratio=ratio, novelty=novelty
    )


def _judging(
    judgements: Sequence[Judgement], others: Sequence[str], runs: Sequence[Observation]
) -> Iterator[str]:
    if not judgements:
        return
    scripted = ", whose replies were scripted" if any(j.scripted for j in judgements) else ""
    yield f"Novelty was judged by {judgements[0].judge}{scripted}."
    if others:
        yield f"The scores of other judges are not used: {', '.join(others)}."
    known = {(each.task, frozenset(each.distances)) for each in judgements if each.distances}
    for task, count in sorted(Counter(str(task) for task, _ in known).items()):
        if count > 1:
            yield f"On {task}, not all runs were set against the same known solutions."
    if tasks := dict.fromkeys(run.task for run in runs if run.valid and run.novelty is None):
        yield (
            f"There is no mean novelty on {', '.join(tasks)}: a valid run has not been judged, "
            "or no solution is known to set it against. `igym judge` adds the first, and its "
            "--reference the second."
        )


def _circumstances(plan: Plan, cells: Sequence[Cell]) -> Iterator[str]:
    """Notes on how the runs were made, and on those that are left out."""
    if _scripted(cells):
        yield SCRIPTED
    if exposed := {c.task: None for c in cells if c.result and c.result.inside_evaluator}:
        yield f"On {', '.join(exposed)}: {formatting.INSIDE_EVALUATOR}"
    if crashed := [cell for cell in cells if cell.state == "crashed"]:
        yield (
            f"The agent raised an exception in {_runs(crashed)}. Such a run counts, with what it "
            "had submitted by then."
        )
    if lost := [cell for cell in cells if cell.state == "lost"]:
        yield f"Left out, since something other than the agent stopped them: {_runs(lost)}."
    restarted = {cell.id: cell for cell in cells if cell.result and cell.result.restarts}
    if restarted:
        yield f"Left out, since they were restarted: {_runs(list(restarted.values()))}."
    if altered := [cell for cell in cells if cell.state == "altered" and cell.id not in restarted]:
        yield f"Left out, since they were resumed by hand on other terms: {_runs(altered)}."
    if dropped := [cell for cell in cells if cell.unfinished and not cell.asked]:
        yield f"Begun by an earlier command, which has to be repeated: {_runs(dropped)}."
    if retried := [c for c in cells if c.counted and c.failures]:
        yield f"Continued after an infrastructure failure or an outage: {_runs(retried)}."
    limits = plan.limits
    if limits.unlimited and len(plan.arms) > 1:
        yield NO_LIMIT
    counted = [cell for cell in cells if cell.counted]
    if early := [c for c in counted if c.sessions[0].config.limits != limits]:
        yield f"Begun under lower limits, which an agent may have planned for: {_runs(early)}."
    servers = {(c.arm.model, s.config.base_url) for c in counted for s in c.sessions}
    for model, count in sorted(Counter(model for model, _ in servers if model).items()):
        if count > 1:
            yield f"The replies of {model} came from {count} different servers."
    for difference in differences(cells):
        values = (f"{value} in {len(ids)}" for value, ids in difference.cells.items())
        yield f"The runs differ in {difference.name}: {', '.join(values)}."
    yield from _programs(counted)
    arms = [arm for arm in plan.arms.values() if arm.model]
    temperatures = {
        "the provider's default" if value is None else value
        for value in (arm.model_settings.get("temperature") for arm in arms)
    }
    if AGENTS_OWN in temperatures:
        yield f"With {spell('temperature', AGENTS_OWN)}, each agent chose its own temperature."
    elif len(temperatures) == 1:
        yield f"The temperature was {temperatures.pop()} in every run."
    elif any(arm.model_settings.get("temperature") is None for arm in arms):
        yield "Where no temperature is named, it was the provider's default."


def _runs(cells: Sequence[Cell]) -> str:
    counts = Counter(cell.label for cell in cells)
    return ", ".join(f"{formatting.count(n, 'run')} of {label}" for label, n in counts.items())
