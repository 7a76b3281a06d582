"""Backtests: the live pipeline's alarms on recordings, graded against known faults."""

from cmkit.evaluation.added_faults import AddedFaults, Smallest
from cmkit.evaluation.backtest import Evaluation, Recording, evaluate
from cmkit.evaluation.grading import Grade

__all__ = ["AddedFaults", "Evaluation", "Grade", "Recording", "Smallest", "evaluate"]
