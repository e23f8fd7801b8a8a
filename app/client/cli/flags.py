"""The flags for reading a file and for training. Each is named after the API's field."""

import csv
import math
from argparse import ArgumentParser, ArgumentTypeError
from typing import Any

# Each with its own options.
FAMILIES = {
    "gaussian": [],
    "poisson": [],
    "negative_binomial": ["theta"],
    "gamma": [],
    "tweedie": ["power"],
    "quantile": ["quantile"],
    "huber": ["scale"],
}


def add_reading_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("reading the file (seldom needed)").add_argument
    add("--delimiter", metavar="MARK", help="a character, or comma, semicolon, tab, bar or space")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--encoding", metavar="NAME", help="such as cp1252 or shift_jis")
    add("--skip-rows", type=int, metavar="N", help="lines above the table")
    add("--header", action="store_true", default=None, help="the first row is names")
    add("--no-header", dest="header", action="store_false", help="the first row is data")
    add("--sheet", help="a workbook's sheet, by name or by position from 1")
    add("--date-order", choices=["dmy", "mdy"])
    add("--missing-value", action="append", metavar="VALUE", help="such as -200; repeatable")
    add("--text", action="append", metavar="COLUMN", help="keep it as text; repeatable")


def add_training_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("the model").add_argument
    add("--target", metavar="COLUMN", required=True, help="what to predict")
    add("--model", metavar="NAME", help="the name that gets a new version (default: the run's id)")
    add("--promote", action="store_true", help="make the new version the live one")
    add(
        "--promote-if-better",
        dest="promote",
        action="store_const",
        const="if_better",
        help="only if it beats the live one on the holdout or the validation dataset",
    )
    add("--inputs", type=names, action="extend", metavar="A,B", help="default: the other columns")
    add("--task", choices=["regression", "classification"], help="default: by the target's type")
    add("--positive-class", metavar="CLASS", help="of two (default: the one that sorts second)")
    add("--threshold", type=number, metavar="P", help="what picks that class (default: 0.5)")
    add("--filter", metavar="CONDITION", help="use only these rows, such as 'beds > 0'")
    add("--missing", choices=["drop", "impute"], help="for rows with gaps (default: drop)")
    add("--unknown-category", choices=["error", "average"], help="when predicting")
    add("--weights", metavar="COLUMN", help="precision weights")
    add("--target-transform", choices=["log"])
    add("--no-intercept", dest="intercept", action="store_false", default=None)
    add("--standard-errors", choices=["classical", "hc3"])
    add("--absorb", type=names, action="extend", metavar="A,B", help="an effect for each level")
    add("--intervals", choices=["auto", "classical", "calibrated"], help="of predictions")
    add("--cluster", metavar="COLUMN", help="cluster-robust standard errors")

    add = parser.add_argument_group("family (each option implies its own)").add_argument
    add("--family", choices=[*FAMILIES], help="default: gaussian, which is least squares")
    add("--theta", type=number, metavar="X", help="negative_binomial (default: estimated)")
    add("--power", type=number, metavar="X", help="tweedie, between 1 and 2 (default: 1.5)")
    add("--quantile", type=number, metavar="X", help="quantile (default: 0.5)")
    add("--scale", type=number, metavar="X", help="huber (default: estimated)")
    add("--offset", metavar="EXPRESSION", help="added as it is, such as 'log(exposure)'")

    add = parser.add_argument_group("features (each flag implies its featurizer)").add_argument
    add("--featurizer", choices=["linear", "polynomial", "custom", "learned", "auto"])
    add("--degree", type=degrees, metavar="N[,N...]", help="polynomial; several are searched")
    add("--interactions", choices=["all", "none", "only"], help="polynomial")
    add(
        "--feature",
        dest="features",
        action="append",
        metavar="EXPRESSION",
        help="custom, such as 'log(sqft)'; repeatable",
    )
    add("--hidden", type=counts, metavar="N[,N...]", help="learned: each hidden layer's width")
    add("--pairs", type=int, metavar="N", help="auto: the most pairs of inputs")

    add = parser.add_argument_group("solver (the last four imply gradient_descent)").add_argument
    add("--solver", choices=["auto", "closed_form", "gradient_descent"])
    add("--max-iterations", type=count, metavar="N")
    add("--tolerance", type=number, metavar="X", help="0 runs every iteration")
    add("--learning-rate", type=number, metavar="X", help="default: it picks its own steps")
    add("--batch-size", type=count, metavar="N")
    add("--initial", type=setting, action="append", metavar="NAME=X", help="repeatable")
    add(
        "--no-standardize",
        dest="standardize",
        action="store_false",
        default=None,
        help="step on the raw features",
    )

    group = parser.add_argument_group("penalty and validation")
    add = group.add_argument
    add("--penalty", type=strengths, metavar="X[,X...]|auto", help="its strength, or a search")
    add("--l1-ratio", type=number, metavar="X", help="0 is ridge (the default), 1 is lasso")
    add("--seed", type=int, metavar="N", help="for folds, holdouts and batches")
    add = group.add_mutually_exclusive_group().add_argument
    add("--time", metavar="COLUMN", help="folds or a holdout of later rows, fitted on earlier ones")
    add("--group", metavar="COLUMN", help="folds or a holdout that keep each group together")
    add = group.add_mutually_exclusive_group().add_argument
    add("--folds", type=count, metavar="N", help="cross-validate")
    add("--holdout", type=number, metavar="SHARE", help="validate on this share of the rows")
    add("--validation-dataset", metavar="DATASET", help="validate on an uploaded dataset")


def count(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} should be a whole number, at least 1")
    return int(text)


def number(text: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} should be a number")


def names(text: str) -> list[str]:
    """A name that holds a comma goes in double quotes."""
    return next(csv.reader([text], skipinitialspace=True))


def counts(text: str) -> list[int]:
    return [count(each) for each in text.split(",")]


def degrees(text: str) -> int | list[int]:
    return counts(text) if "," in text else count(text)


def strengths(text: str) -> Any:
    if "," in text:
        return [number(each) for each in text.split(",")]
    return text if text == "auto" else number(text)


def setting(text: str) -> tuple[str, float]:
    name, equals, value = text.rpartition("=")
    if not equals:
        raise ArgumentTypeError(f"{text!r} should look like intercept=7")
    return name, number(value)
