"""Backtests: the live pipeline's alarms on recordings, graded against known faults."""

from cmkit.evaluation.backtest import Evaluation, Recording, evaluate
from cmkit.evaluation.grading import Grade

__all__ = ["Evaluation", "Grade", "Recording", "evaluate"]
