"""SQL exports, run on both databases and held against /predict."""

import pytest

from app.core.formula.expressions import FUNCTIONS
from tests.serving.homes import AWKWARD, NEW, ROW, SPECS
from tests.support import problem, train, upload

TYPES = {bool: "boolean", int: "integer", float: "double precision", str: "text"}


@pytest.fixture
def run_sql(database, api):
    """Loads rows into a table, and gives the exported query's predictions for them."""

    def run(ref, rows, table="input"):
        kinds = {
            name: "timestamp" if name == "sold" else TYPES[type(v)] for name, v in rows[0].items()
        }
        query = database.export(api, ref, table)
        database.run(f"{query} LIMIT 0", rows[:1], kinds, table)
        assert database.names == [*kinds, "prediction"]
        found = database.run(f"SELECT prediction FROM ({query}) AS scored", rows, kinds, table)
        return [row[-1] for row in found]

    run.dialect = database.dialect
    return run


def one_by_one(api, ref, rows):
    """None for each row that /predict refuses."""
    responses = (api.post("/predict", json={"model": ref, "rows": [row]}) for row in rows)
    return [one.json()["predictions"][0] if one.is_success else None for one in responses]


@pytest.mark.parametrize("kind", SPECS)
def test_sql_predicts_and_refuses_as_the_service_does(api, model, run_sql, kind):
    rows = NEW[:15] + AWKWARD
    expected = one_by_one(api, model(kind), rows)
    assert None not in expected[:15]
    for row, found, wanted in zip(rows, run_sql(model(kind), rows), expected, strict=True):
        assert found == (pytest.approx(wanted, rel=1e-9) if type(wanted) is float else wanted), row


def test_the_models_above_use_every_function():
    written = " ".join(SPECS["functions"]["featurizer"]["features"]) + str(SPECS)
    assert {name for name in FUNCTIONS if name.isalnum() and name not in written} == {"negative"}


@pytest.mark.parametrize("kind", ["plain", "lenient"])
def test_a_cell_of_the_wrong_kind_gives_null(model, run_sql, kind):
    changes = [{"sqft": float("inf")}, {"sold": "infinity"}]
    if run_sql.dialect == "sqlite":
        changes += [{"sqft": "big"}, {"beds": "3 rooms"}, {"pool": 2}, {"sold": 2459000}]
        changes += [{"sold": "2023-02-31"}, {"sold": "now"}]
    else:
        changes += [{"sqft": float("nan")}]
    good, *bad = run_sql(model(kind), [ROW, *(ROW | change for change in changes)])
    assert good is not None
    assert bad == [None] * len(changes)


def test_names_and_values_are_quoted(api, run_sql):
    name, level = 'a"; DROP TABLE x; -- {0}', "'); DROP TABLE x; -- \\ {1}"
    rows = [{name: level, "order": 1}, {name: "b", "order": 2}, {name: "b", "order": 4}] * 2
    targets = [row | {"y": 10.0 * row["order"] + (row[name] == "b")} for row in rows]
    ref = train(api, upload(api, targets), "y", inputs=[name, "order"])["model"]
    assert run_sql(ref, rows[:3], table='odd "table"; --') == pytest.approx([10, 21, 41])


def test_a_wide_model_and_a_long_expression(api, run_sql):
    rows = [{f"x{c}": (r * r * (c + 1) + c) % 17 for c in range(1100)} for r in range(8)]
    dataset = upload(api, [row | {"y": row["x1"] + row["x2"]} for row in rows])
    wide = train(api, dataset, "y", penalty={"strength": 0.1})["model"]
    features = [" + ".join(f"x{c}" for c in range(140)), "sqrt(1 + " * 8 + "x1" + ")" * 8]
    long = train(api, dataset, "y", featurizer={"kind": "custom", "features": features})["model"]
    for ref in (wide, long):
        assert run_sql(ref, rows[:2]) == pytest.approx(one_by_one(api, ref, rows[:2]), rel=1e-9)


def test_what_sql_cannot_express(api):
    dataset = upload(api, {"a": [1, 2, 3, 4], "A": [2, 1, 5, 3], "y": [1, 3, 2, 5]})
    ref = train(api, dataset, "y")["model"]
    refused = problem(api.get(f"/models/{ref}/export?format=sql"), 422, "not_expressible")
    assert "case" in refused["detail"]


def test_absorbed_levels_that_no_row_links_and_a_level_of_gaps(api, run_sql):
    """People 0 to 2 work at firms a and b; the others at c, or at none."""
    firms = [*"ababab", *["c", None] * 3]
    people = [place // 2 for place in range(12)]
    y = [
        person**2 + 10.0 * (firm in ("b", None)) for person, firm in zip(people, firms, strict=True)
    ]
    dataset = upload(api, {"person": people, "firm": firms, "y": y})
    spec = {"absorb": ["person", "firm"], "missing": "impute", "unknown_category": "average"}
    ref = train(api, dataset, "y", **spec)["model"]
    pairs = [(1, "b"), (4, None), (9, "a"), (1, "c"), (4, "a"), (0, None)]
    rows = [{"person": person, "firm": firm} for person, firm in pairs]
    expected = one_by_one(api, ref, rows)
    assert (expected[:2], expected[3:]) == (pytest.approx([11, 26]), [None] * 3)
    found = run_sql(ref, rows)
    assert (found[:3], found[3:]) == (pytest.approx(expected[:3]), [None] * 3)
    refused = api.post("/predict", json={"model": ref, "rows": rows[3:]})
    assert "'person' and 'firm'" in problem(refused, 422, "not_estimable")["detail"]
