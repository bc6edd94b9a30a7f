"""Experiments: a matrix of tasks, agents, models, settings and seeds, and its statistics.

`compare` checks its arguments as a `Spec` and adds their cells to the folder's `Plan`. The runner
makes a `Job` of each unfinished cell. The reader gives each `Cell` with its run's result, and the
analysis turns those that count into `Statistics` and tables.
"""

from igym.experiments.analysis.comparison import Pair
from igym.experiments.analysis.samples import Observation
from igym.experiments.analysis.statistics import ArmSummary, Statistics, TaskSummary
from igym.experiments.api import compare
from igym.experiments.cells import Cell, Difference, Failure
from igym.experiments.dry_run import Preview, preview
from igym.experiments.maintenance import rescore_experiment, stop_experiment
from igym.experiments.options import Options
from igym.experiments.plan import Arm, Plan, PlannedCell, TaskInfo
from igym.experiments.reader import Experiment, is_experiment, open_experiment
from igym.experiments.runner.scheduler import ExperimentProgress
from igym.intervals import Estimate

__all__ = [
    "Arm", "ArmSummary", "Cell", "Difference", "Estimate", "Experiment", "ExperimentProgress",
    "Failure", "Observation", "Options", "Pair", "Plan", "PlannedCell", "Preview", "Statistics",
    "TaskInfo", "TaskSummary", "compare", "is_experiment", "open_experiment", "preview",
    "rescore_experiment", "stop_experiment",
]  # fmt: skip
