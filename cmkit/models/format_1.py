"""Converts a model of format 1, which had no expected values, as it loads."""

from dataclasses import replace
from typing import Any

from pydantic_core import to_json

from cmkit.contracts.source import Floats
from cmkit.engine.expect.statistics import quantiles
from cmkit.engine.learn.fitting import expectation_of, fit_model
from cmkit.engine.learn.model import Model
from cmkit.engine.learn.training import model_id


def id_of(header: dict[str, Any], centre: Floats) -> str:
    """The id that stored episodes and `model_history` know the model by."""
    about = {key: value for key, value in header["model"].items() if key != "limit"}
    about["learning"] = {k: v for k, v in about["learning"].items() if k != "sensitivity"}
    return model_id(to_json(about), centre)


def converted(model: Model) -> Model:
    """The default detector is fitted again to the stored sample. Any other stays as it is."""
    about, sample = model.about, model.load_sample()
    ranges = map(tuple, quantiles(sample.rows, [0, 1]).T.tolist())
    about = about.model_copy(
        update={
            "span": about.learned_rows * about.period,
            "ranges": dict(zip(about.columns.modelled, ranges, strict=True)),
        }
    )
    if not model.fitted:
        return replace(model, about=about)
    if about.learning.detector and about.learning.detector.type == "innovation":
        new = fit_model(about, model.centre, model.spread, sample, {}, lambda done: None)
        return replace(new, id=model.id, modes=model.modes, load_sample=model.load_sample)
    if model.out_of_reach:
        warning = "its limit is above its scorer's highest value, so it never alarms; train again"
        about = about.model_copy(update={"left_out": (warning,)})
    expectation = expectation_of(about, model.centre, model.spread, sample)
    return replace(model, about=about, expectation=expectation)
