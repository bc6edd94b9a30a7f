"""The schedule, on made-up results."""

from random import Random
from types import SimpleNamespace

import pytest

from igym_adapters.race.agent import _until_plateau
from igym_adapters.race.ladder import TrialResult
from igym_adapters.race.results import advice, had_its_chance, result_rows
from igym_adapters.race.schedule import Schedule
from igym_adapters.race.solver import Parameter, Solver, SolverFault

TUNED = "# PARAM x 0.9 0 1.0\n"


def raced(sources, outcome, seconds, instances="a", seed=0, lanes=1):
    """The schedule and its trials. `outcome(trial)` gives the fields of a result."""
    schedule, trials, random = Schedule(instances, True, 1, Random(seed)), [], Random(seed)
    for number, source in enumerate(sources):
        schedule.add(Solver(f"{number}.py", source, ""))
    while schedule.spent < seconds:
        while len(schedule.running) < lanes and schedule.next():
            pass
        if not schedule.running:
            break
        trials.append(trial := random.choice(schedule.running))
        schedule.finish(trial, TrialResult(**{"seconds": trial.seconds, **outcome(trial)}))
    return schedule, trials


def time_of(trials, keep):
    return sum(trial.seconds for trial in trials if keep(trial))


@pytest.mark.parametrize("seed", range(5))
def test_parameters_are_tuned_and_the_best_is_kept(seed):
    def outcome(trial):
        return {"score": abs(trial.values["x"] - 0.3) + 0.1 / trial.seconds}

    schedule, trials = raced([TUNED], outcome, 3000, "ab", seed, lanes=4)
    for name, best in schedule.best.items():
        assert best.score == min(t.result.score for t in trials if t.instance == name) < 0.15


def test_a_solver_that_needs_time_gets_it():
    def outcome(trial):
        return {"score": 10 if trial.solver.name == "1.py" else 5 + 100 / trial.seconds}

    schedule, _ = raced(["", ""], outcome, 1000)
    assert schedule.best["a"].trial.solver.name == "0.py"


def test_time_goes_where_the_best_known_is_not_matched_and_none_to_a_proof():
    def outcome(trial):
        ratio = -0.1 if trial.instance == "a" else 0
        return {"score": 1, "ratio": ratio, "optimal": trial.instance == "c"}

    _, trials = raced([TUNED], outcome, 5000, "abc")
    a, b, c = (time_of(trials, lambda t, name=name: t.instance == name) for name in "abc")
    assert a > 10 * b > 10 and c == 1


def test_a_proof_is_not_believed_below_the_best_known():
    schedule, trials = raced([""], lambda _: {"score": 2, "ratio": -0.5, "optimal": True}, 50)
    assert not schedule.settled("a") and len(trials) > 1


def planned(sources, outcome, seconds, instances="a", cores=1):
    """The trials of a race that knows its end, each with the time at which it ended."""
    schedule, now, ends = Schedule(instances, True, 1, Random(0)), 0, {}
    for number, source in enumerate(sources):
        schedule.add(Solver(f"{number}.py", source, ""))
    schedule.close_entries(cores * seconds)
    while True:
        while len(schedule.running) < cores and now <= seconds - 1:
            if not (trial := schedule.next(seconds - now, cores)):
                break
            ends[trial] = now + outcome(trial).get("seconds", trial.seconds)
        if not schedule.running:
            return ends
        trial = min(schedule.running, key=ends.get)
        now = ends[trial]
        schedule.finish(trial, TrialResult(**{"seconds": trial.seconds, **outcome(trial)}))


@pytest.mark.parametrize(("instances", "cores"), [("a", 1), ("abc", 1), ("abcde", 2), ("ab", 8)])
def test_each_instance_gets_a_long_final_of_the_best_solver(instances, cores):
    def outcome(trial):
        return {"score": (1 if trial.solver.name == "1.py" else 2) / trial.seconds}

    trials = planned([TUNED, TUNED, "# USES_START"], outcome, 3000, instances, cores)
    assert max(trials.values()) <= 3000 and time_of(trials, bool) > 0.99 * cores * 3000
    for name in instances:
        longest = max((t for t in trials if t.instance == name), key=lambda t: t.seconds)
        assert longest.solver.name == "1.py"
        assert longest.seconds > 0.35 * 3000 * min(cores / len(instances), 1)


def test_finals_go_where_the_gap_is_and_later_ones_build_on_the_first():
    def outcome(trial):
        score = 1 if trial.warm else 1 / trial.seconds
        return {"score": score, "ratio": -0.1 if trial.instance == "a" else 0}

    trials = planned(["# USES_START"], outcome, 1000, "ab")
    first, second = sorted(trials, key=lambda trial: -trial.seconds)[:2]
    assert (first.instance, first.warm, second.instance, second.warm) == ("a", False, "a", True)


@pytest.mark.parametrize("with_a_start", [{"score": 1}, {"fault": "It crashed."}])
def test_finals_start_afresh_if_the_solver_ends_at_once_with_a_start(with_a_start):
    def outcome(trial):
        return {"seconds": 0.01, **with_a_start} if trial.warm else {"score": 1}

    assert len(planned(["# USES_START"], outcome, 3000)) < 40


def test_a_new_solver_puts_off_the_finals():
    schedule, _ = raced([""], lambda _: {"score": 1}, 10)
    schedule.close_entries(0)
    schedule.add(Solver("1.py", "", ""))
    for _ in range(5):
        trial = schedule.next(10_000)
        schedule.finish(trial, TrialResult(1, seconds=trial.seconds))
        assert trial.seconds <= 16


def test_a_long_race_has_few_trials():
    _, trials = raced([TUNED + "# USES_START"], lambda t: {"score": t.seed}, 86_400, lanes=8)
    assert len(trials) < 200


@pytest.mark.parametrize("result", [{"score": 1}, {"fault": "It crashed."}])
def test_a_solver_that_ends_at_once_runs_out_of_trials(result):
    schedule, trials = raced([TUNED + "# USES_START"], lambda _: {"seconds": 0.01, **result}, 100)
    assert schedule.exhausted and schedule.screened and len(trials) < 20


@pytest.mark.parametrize(
    ("score", "wanted"),
    [
        (lambda trial: 1 + 1 / trial.seconds, "faster"),
        (lambda trial: 7, "other_moves"),
        (lambda trial: 10 * trial.number, "steadier"),
        (lambda trial: None, "mend"),
    ],
)
def test_the_table_chooses_the_request(score, wanted):
    schedule, trials = raced([""], lambda trial: {"score": score(trial)}, 40)
    rows = result_rows(schedule, trials[0].solver)
    assert advice(rows, fruitless=0) == wanted
    assert advice(rows, fruitless=2) == ("mend" if wanted == "mend" else "another_method")


def test_a_leap_on_one_instance_shows_that_time_pays_and_the_end_calls_for_a_small_change():
    def outcome(trial):
        return {"score": 100 / trial.seconds if trial.instance == "a" else 7}

    schedule, trials = raced([""], outcome, 150, "abc")
    rows = result_rows(schedule, trials[0].solver)
    assert advice(rows, fruitless=0) == "faster"
    assert advice(rows, fruitless=2, late=True) == "small_change"


def test_a_solver_is_not_judged_by_short_trials_or_credited_with_its_start():
    schedule, trials = raced([""], lambda trial: {"score": 100 / trial.seconds}, 200)
    schedule.add(new := Solver("1.py", "# USES_START", ""))
    schedule.finish(schedule.next(), TrialResult(500, seconds=1))
    assert had_its_chance(schedule, trials[0].solver) and not had_its_chance(schedule, new)
    for _ in range(20):
        trial = schedule.next()
        score = schedule.best["a"].score if trial.warm else 500
        schedule.finish(trial, TrialResult(score, seconds=trial.seconds))
    assert schedule.ladders[new]["a"].warm and had_its_chance(schedule, new)
    assert result_rows(schedule, new)[0].best.result.score == 500


def test_declarations():
    source = "// PARAM a 5 1 9 the depth\r\n  #PARAM: b-c 1e-2 1e-4 1 log\r\n// USES_START\r\n"
    solver = Solver("1.cpp", source, "")
    assert solver.uses_start
    assert solver.parameters == (
        Parameter("a", 5, 1, 9, False),
        Parameter("b-c", 0.01, 1e-4, 1, True),
    )
    for wrong in ("", "a 1", "a 0 1 2", "a 1 0 2 log", "seed 1 0 2", "a;b 1 0 2", "a nan 0 inf"):
        with pytest.raises(SolverFault, match="PARAM NAME DEFAULT"):
            Parameter.parse(wrong)


async def test_a_long_trial_under_way_does_not_use_up_the_time_of_a_new_solver():
    schedule, _ = raced([""], lambda _: {"score": 1}, 300)
    long = schedule.next()
    schedule.add(Solver("1.py", "", ""))

    async def until(reached):
        schedule.finish(long, TrialResult(1, seconds=long.seconds))
        assert long.seconds >= 64 and not reached()
        while not reached():
            schedule.finish(trial := schedule.next(), TrialResult(1, seconds=trial.seconds))

    coach = SimpleNamespace(fruitless=0, can_ask=lambda left: False)
    await _until_plateau(coach, SimpleNamespace(schedule=schedule, idle=False, until=until), None)
