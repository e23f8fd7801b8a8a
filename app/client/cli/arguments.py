"""Declares the commands that call a service. Only argparse is imported until one runs."""

import argparse
from typing import Any, NoReturn

from .flags import add_flags, count, pair
from .text import one_line

MODEL_HELP = "NAME for the live version, or NAME:VERSION"


class Parser(argparse.ArgumentParser):
    """Reports a mistake in one line, and refuses abbreviations, which a new flag could break."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {one_line(message)} (see --help)\n")


def add_commands(commands: Any) -> None:
    """Adds to the result of `add_subparsers`. Each command runs a function of `commands.py`."""

    def command(name: str, function: str, summary: str) -> argparse.ArgumentParser:
        parser: argparse.ArgumentParser = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog="If the service needs a key, put it in FITLINE_KEY.",
        )
        parser.add_argument("--url", help="default: FITLINE_URL, or http://127.0.0.1:8000")
        parser.add_argument("--json", action="store_true", help="print JSON")
        parser.set_defaults(run=_run, function=function)
        return parser

    def listing(name: str, summary: str) -> argparse.ArgumentParser:
        parser = command(name, f"list_{name}", f"{summary}, newest first")
        parser.add_argument("--limit", type=count, metavar="N", help="default: all")
        return parser

    train = command("train", "train", "upload a file, train a model and print its effects")
    train.usage = "%(prog)s (FILE | --dataset DATASET) --target COLUMN [--model NAME] [options]"
    source = train.add_mutually_exclusive_group(required=True)
    source.add_argument("file", metavar="FILE", nargs="?", help="a table, or - for standard input")
    source.add_argument("--dataset", help="the id or name of an earlier upload")
    add_flags(train, "RunOptions", "the run", without="--dataset")

    predict = command("predict", "predict", "print a file's rows with their predictions, as CSV")
    predict.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    _add_file(predict)
    predict.add_argument(
        "-o", "--output", metavar="PATH", help="write a .csv, .parquet or .arrow file instead"
    )
    add_flags(predict, "FileOptions", "the predictions")

    upload = command("upload", "upload", "upload a file and print its columns")
    _add_file(upload)
    upload.add_argument("--name", help="default: that of --extends, or else the file's")
    upload.add_argument("--extends", metavar="DATASET", help="append to this id or name")

    for parser in (train, predict, upload):
        add_flags(parser, "ReadOptions", "reading the file (seldom needed)")

    derive = command("derive", "derive", "copy a dataset with other types, gaps or fewer rows")
    derive.add_argument("dataset", metavar="DATASET", help="its id or name")
    for flag, metavar, text in (
        ("--type", "COLUMN=TYPE", "number, text, timestamp or boolean"),
        ("--missing-value", "COLUMN=VALUE", "a value that stands for a gap"),
    ):
        derive.add_argument(
            flag,
            type=pair,
            action="append",
            default=[],
            metavar=metavar,
            help=f"{text}; repeatable",
        )
    add_flags(derive, "DeriveOptions", "the new dataset")

    values = command("values", "value_counts", "print a column's commonest values")
    values.add_argument("dataset", metavar="DATASET", help="its id")
    values.add_argument("column", metavar="COLUMN")
    values.add_argument("--limit", type=count, metavar="N", default=100, help="default: 100")

    inputs = command("inputs", "default_inputs", "print the inputs that a run takes by default")
    inputs.add_argument("dataset", metavar="DATASET", help="its id")
    add_flags(inputs, "InputsOptions", "the run")

    rename = command("rename", "rename_dataset", "name a dataset")
    rename.add_argument("dataset", metavar="DATASET", help="its id")
    rename.add_argument("name", metavar="NAME")

    listing("datasets", "list datasets")
    add_flags(listing("runs", "list runs"), "RunFilters", "filters")
    listing("workers", "list the workers and what they run")
    listing("models", "list each model's live version")
    listing("versions", "list a model's versions").add_argument("model", metavar="NAME")

    show = command("show", "show", "print a model's effects and metrics, a run or a dataset")
    _add_subject(show, MODEL_HELP)

    effects = command("effects", "effects", "print a model's effects; with --json, their curves")
    effects.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    effects.add_argument("--limit", type=count, metavar="N", help="default: all")
    effects.add_argument(
        "--inputs", nargs="+", metavar="INPUT", help="add up the effects that read only these"
    )

    evaluate = command("evaluate", "evaluate", "measure a model, its weak spots and drift")
    add_flags(evaluate, "EvaluationOptions", "the evaluation")
    evaluate.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    evaluate.add_argument("dataset", metavar="DATASET", help="its id or name")

    promote = command("promote", "promote", "make a version the live one")
    promote.add_argument("model", metavar="MODEL", help="NAME:VERSION, or NAME and then VERSION")
    promote.add_argument("version", metavar="VERSION", nargs="?", type=count)
    promote.add_argument("--dry-run", action="store_true", help="only print the warnings")

    export = command("export", "export", "print a model as JSON, as SQL or as a CSV table")
    export.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    add_flags(export, "ExportOptions", "the export")

    load = command("import", "import_model", "add an exported model as a new version")
    load.add_argument("file", metavar="FILE", help="exported JSON, or - for standard input")
    load.add_argument("--model", metavar="NAME", required=True)
    load.add_argument("--promote", action="store_true", help="make the new version the live one")

    for parser in (train, show, load):
        parser.add_argument("--all", action="store_true", help="print every effect and coefficient")

    command("cancel", "cancel", "cancel a run").add_argument("id", metavar="RUN")

    delete = command("delete", "delete", "delete a model, a run or a dataset")
    _add_subject(delete, "NAME for all of its versions, or NAME:VERSION")


def _add_file(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a table, or - for standard input")


def _add_subject(parser: argparse.ArgumentParser, model_help: str) -> None:
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument("model", metavar="MODEL", nargs="?", help=model_help)
    subject.add_argument("--run", metavar="ID", dest="run_id")
    subject.add_argument("--dataset", metavar="ID")


def _run(arguments: argparse.Namespace) -> int:
    from .main import run_command

    return run_command(arguments)
