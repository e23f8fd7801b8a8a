"""An option is declared once, in the API's schemas, and reaches the clients from there."""

from typing import Annotated, Literal

import pytest
from pydantic import Field

from app.api import client_options
from app.client.cli import flags, spec
from app.client.cli.arguments import Parser
from app.client.errors import UsageError
from app.core.options import ColumnName, Options

# Programs depend on these.
RELEASED = """
    --target --model --promote --inputs --task --filter --missing --unknown-category --weights
    --target-transform --intercept --standard-errors --featurizer --degree --interactions --feature
    --hidden --solver --max-iterations --tolerance --learning-rate --batch-size --initial
    --standardize --penalty --l1-ratio --seed --folds --holdout --validation-dataset --delimiter
    --decimal --encoding --skip-rows --header --sheet --date-order --missing-value --text
"""


def test_the_clients_files_are_up_to_date():
    for file, text in client_options.files().items():
        assert file.read_text(encoding="utf-8") == text, "Run `make options`."


def test_released_flags_keep_their_names():
    assert {*flags.flags_of("RunOptions"), *flags.flags_of("ReadOptions")} >= {*RELEASED.split()}


class Beta(Options):
    kind: Literal["beta"] = "beta"
    precision: float = 1


class Zipf(Options):
    kind: Literal["zipf"] = "zipf"
    precision: float = 2
    seed: int
    """Its 100% own."""


class Request(Options):
    family: Annotated[Beta | Zipf, Field(discriminator="kind")] | None = None
    seed: int = 0
    strata: list[ColumnName] | None = None


def test_new_options_become_flags(monkeypatch):
    schema = Request.model_json_schema()
    schema = client_options.inlined(schema, schema.pop("$defs"))
    monkeypatch.setitem(flags.OPTIONS, "New", [*client_options.options_of(schema)])
    parser = Parser()
    flags.add_flags(parser, "New", "new")

    def request(line):
        return spec.given(parser.parse_args(line.split()), "New")

    assert request("") == {}
    assert request("--precision 3") == {"family": {"kind": "beta", "precision": 3}}
    assert request("--family-seed 1 --seed 2 --strata a,b") == {
        "family": {"kind": "zipf", "seed": 1},
        "seed": 2,
        "strata": ["a", "b"],
    }
    with pytest.raises(UsageError, match="--family zipf needs --family-seed"):
        request("--family zipf")
    # The kinds differ in their default, so none is shown.
    words = " ".join(parser.format_help().split())
    assert "(beta, zipf) Precision. --family-seed N (zipf) Its 100% own." in words
