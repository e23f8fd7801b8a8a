"""The expression language: its values, its spelling, and its refusals."""

import random
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from app.core.errors import InvalidError
from app.core.formula.binding import bind
from app.core.formula.expressions import evaluate, spell
from app.core.formula.parser import MAX_DEPTH, MAX_LENGTH, parse
from app.core.model.checks import check_predictor
from app.core.model.predictor import Predictor
from app.core.table import Column
from tests.core.in_process import fitted, frame_of
from tests.support import everything, houses, problem, upload

COLUMNS = {name: Column(name, "number") for name in ("a", "b", "lot.size", "odd `name`")}
COLUMNS |= {"g": Column("g", "text"), "t": Column("t", "timestamp")}
ROW = frame_of(
    {"a": [2], "b": [np.nan], "lot.size": [5], "odd `name`": [7], "g": ["it's"], "t": [1.5]}
)


def value(source, frame=ROW):
    with np.errstate(all="ignore"):
        return np.ravel(evaluate(bind(parse(source), COLUMNS)[0], frame))


@pytest.mark.parametrize(
    ("source", "right"),
    [
        ("1 + a*3^2", 19),
        ("-a^2", -4),
        ("a**-1*4", 2),
        ("a^3^2", 512),
        ("8/a/2 - 1 - 1", 0),
        ("A + LOT.SIZE + `odd ``name```", 14),
        ("max(a, .5e1, 3.) + MIN(a, 1)", 6),
        ("1 < a <= 2", 1),
        ("3 > a > 2", 0),
        ("not a > 3 AND a = 2", 1),
        ("g == 'it''s' and g != \"x\"", 1),
        ("a > 1 or b > 1", 1),
        ("a < 1 and b > 1", 0),
        ("not b > 1", np.nan),
        ("t > '1970-01-02' and t < '1970-01-02T13:00'", 1),
        ("(a > 1) == true", 1),
        ("a + 1 in (1, 6/2) and a NOT IN (-2)", 1),
        ("not a in (2) or g in ('x', 'y')", 0),
        ("g in ('it''s') and t in ('1970-01-02 12:00')", 1),
        ("b not in (1, 2)", np.nan),
        ("cut(a, -1, 2, 3) == '[2, 3)' and cut(a, 2.5) in ('<2.5')", 1),
        ("cut(t, '1970-01-02') == '>=1970-01-02'", 1),
        ("cut(b, 1) == '<1'", np.nan),
    ],
)
def test_values(source, right):
    np.testing.assert_array_equal(value(source), [right])
    assert parse(spell(parse(source))) == parse(source)


def test_a_column_may_be_called_in():
    assert spell(parse("in in (1) and not in > 2")) == "in in (1) and not in > 2"


def test_date_parts_match_the_calendar():
    start = datetime(1890, 1, 1, tzinfo=UTC)
    moments = [start + timedelta(hours=hours) for hours in range(0, 1_500_000, 1_237)]
    frame = {"t": np.array([moment.timestamp() / 86_400 for moment in moments])}
    for part in ("year", "month", "day", "hour"):
        assert value(f"{part}(t)", frame).tolist() == [getattr(one, part) for one in moments]
    assert value("weekday(t)", frame).tolist() == [moment.isoweekday() for moment in moments]


def test_any_string_gives_a_model_or_a_clear_error():
    words = "a b g w 1 2 3 0 .5 1e999 + - * / ^ ** ( ) ( ) , < == and or not ` ' 'p' log( exp( "
    words += "min( year( category( poly( spline( fourier( impute( __import__( . ; \\ é \x00 "
    words += "cut( cut(a,1.5) \tin( a*g spline(a,4) poly(a,b,2) log(a-2)"
    generator, numbers = random.Random(0), np.random.default_rng(0)
    data = {name: numbers.uniform(1, 2, 30) for name in "abwy"} | {"g": ["p", "q", "r"] * 10}
    outcomes = set()
    for _ in range(4000):
        source = "".join(generator.choices(words.split(" "), k=generator.randint(0, 7)))
        source += ")" * (source.count("(") - source.count(")"))
        spec = generator.choice(
            [{"filter": source}, *[{"featurizer": {"kind": "custom", "features": [source]}}] * 3]
        )
        try:
            predictor = fitted(
                data, missing=generator.choice(["drop", "impute"]), **spec
            ).model.predictor
        except InvalidError as error:
            outcomes.add(error.code)
        else:
            outcomes.add("model")
            reread = Predictor.from_json(predictor.to_json())
            check_predictor(reread)
            assert reread.terms == predictor.terms
    assert outcomes >= {"model", "invalid_expression", "unknown_column", "non_finite_feature"}


@pytest.mark.parametrize(
    "source",
    [
        "(" * 5000 + "a",
        "-" * 5000 + "a",
        "+".join("a" * 1000),
        "a^" * 2000 + "a",
        "a" * (MAX_LENGTH + 1),
    ],
    ids=["brackets", "signs", "sum", "powers", "length"],
)
def test_limits(source):
    with pytest.raises(InvalidError, match=f"{MAX_DEPTH}|{MAX_LENGTH:,}"):
        parse(source)


def custom(*features):
    return {"featurizer": {"kind": "custom", "features": list(features)}}


@pytest.mark.parametrize(
    ("spec", "code", "named"),
    [
        ({"target": "prise"}, "unknown_column", "Did you mean 'price'"),
        ({"inputs": ["sqft", "price"]}, "target_as_input", "price"),
        ({"inputs": ["sqft", "SQFT"]}, "repeated_input", "sqft"),
        ({"inputs": [], "intercept": False}, "no_features", "intercept"),
        ({"inputs": ["area"]}, "stray_cells", "1187 sqft"),
        ({"weights": "frame"}, "invalid_weights", "frame"),
        ({"filter": "beds"}, "invalid_expression", "condition"),
        ({"filter": "beds > 1 & beds < 3"}, "invalid_expression", "Write `and`"),
        (custom("log(beds"), "invalid_expression", "expected ')'"),
        (custom("lgo(beds)"), "invalid_expression", "lgo"),
        (custom("log(frame)"), "invalid_expression", "frame is text"),
        (custom("year(beds)"), "invalid_expression", "timestamp"),
        (custom("1 + spline(sqft, 4)"), "invalid_expression", "product"),
        (custom("cut(sqft, 2000, 1000)"), "invalid_expression", "rising"),
        (custom("cut(sqft, beds)"), "invalid_expression", "edges"),
        (custom("cut(frame, 'a')"), "invalid_expression", "a number or a timestamp"),
        (custom("smooth(cut(sqft))"), "invalid_expression", "argument"),
        (custom("log(cut(sqft, 1000))"), "invalid_expression", "is a category"),
        ({"offset": "cut(sqft, 1000)"}, "invalid_expression", "is a category"),
        ({"filter": "cut(sqft, 1000) == '<100'"}, "invalid_expression", "'<1000', '>=1000'"),
        ({"filter": "beds in (1, sqft)"}, "invalid_expression", "fixed values"),
        ({"filter": "beds in 1"}, "invalid_expression", "expected '('"),
        (custom("beds") | {"inputs": ["beds"]}, "invalid_combination", "`inputs`"),
        (custom("poly(sqft, beds, sqft*beds, log(sqft), 30)"), "too_many_features", "5,000"),
        ({"validation": {"folds": 48}}, "too_few_rows", "fewer"),
        ({"target": "frame", "target_transform": "log"}, "invalid_combination", "target_transform"),
        ({"target": "frame", "solver": {"kind": "closed_form"}}, "invalid_combination", "auto"),
        ({"target": "frame", "task": "regression"}, "invalid_target", "classification"),
        (
            {"solver": {"kind": "closed_form"}, "penalty": {"strength": 1, "l1_ratio": 1}},
            "invalid_combination",
            "auto",
        ),
        (
            {"solver": {"kind": "gradient_descent", "initial": {"sqtf": 1}}},
            "unknown_feature",
            "sqft",
        ),
    ],
)
def test_what_the_columns_rule_out_is_refused_at_once(api, spec, code, named):
    dataset = upload(api, houses() | {"area": ["1187 sqft", *map(str, range(1000, 1046))]})
    request = {"dataset": dataset["id"], "target": "price"}
    request |= spec if "featurizer" in spec else {"inputs": ["sqft"]} | spec
    assert named in problem(api.post("/runs", json=request), 422, code)["detail"]
    assert everything(api, "/runs", dataset=dataset["id"]) == []
