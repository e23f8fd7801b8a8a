"""The commands that call a service, and their flags. Only argparse is loaded until one runs."""

import argparse
from typing import Any, NoReturn

from .flags import add_reading_flags, add_training_flags, count, number
from .text import one_line

MODEL_HELP = "NAME for the live version, or NAME:VERSION"


class Parser(argparse.ArgumentParser):
    """Tells a mistake in one line, and takes no abbreviation that a new flag could break."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {one_line(message)} (see --help)\n")


def add_commands(commands: Any) -> None:
    """`commands` is what `add_subparsers` returned. Each runs its function in `commands.py`."""

    def command(name: str, function: str, summary: str) -> argparse.ArgumentParser:
        parser: argparse.ArgumentParser = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog="FITLINE_KEY holds the key, if the service wants one.",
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
    add_training_flags(train)
    add_reading_flags(train)

    predict = command("predict", "predict", "print a file's rows with their predictions, as CSV")
    predict.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    _add_file(predict)
    predict.add_argument(
        "-o", "--output", metavar="PATH", help="write a .csv, .parquet or .arrow file instead"
    )
    predict.add_argument("--interval", type=number, metavar="P", help="add bounds, such as 0.95")
    predict.add_argument("--threshold", type=number, metavar="P", help="default: the model's own")
    predict.add_argument("--probabilities", action="store_true", help="add one for each class")
    add_reading_flags(predict)

    upload = command("upload", "upload", "upload a file and print its columns")
    _add_file(upload)
    upload.add_argument("--name", help="default: that of --extends, or else the file's")
    upload.add_argument("--extends", metavar="DATASET", help="id or name; its rows come first")
    add_reading_flags(upload)

    rename = command("rename", "rename_dataset", "name a dataset")
    rename.add_argument("dataset", metavar="DATASET", help="its id")
    rename.add_argument("name", metavar="NAME")

    listing("datasets", "list datasets")
    runs = listing("runs", "list runs")
    runs.add_argument("--dataset", metavar="ID")
    runs.add_argument("--model", metavar="NAME")
    runs.add_argument("--search", metavar="TEXT", help="part of a model's or a dataset's name")
    runs.add_argument("--status", choices=["queued", "running", "succeeded", "failed", "cancelled"])
    listing("workers", "list the workers and what they run")
    listing("models", "list each model's live version")
    listing("versions", "list a model's versions").add_argument("model", metavar="NAME")

    show = command("show", "show", "print a model's effects and metrics, a run or a dataset")
    _add_subject(show, MODEL_HELP)

    effects = command("effects", "effects", "print a model's effects; with --json, their curves")
    effects.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    effects.add_argument("--limit", type=count, metavar="N", help="default: all")

    evaluate = command("evaluate", "evaluate", "measure a model and its inputs' drift on a dataset")
    evaluate.add_argument("--filter", metavar="CONDITION", help="default: every row")
    evaluate.add_argument("--interval", type=number, metavar="P", help="add its coverage")
    evaluate.add_argument("--threshold", type=number, metavar="P", help="for two classes")
    evaluate.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    evaluate.add_argument("dataset", metavar="DATASET", help="its id or name")

    promote = command("promote", "promote", "make a version the live one")
    promote.add_argument("model", metavar="MODEL", help="NAME:VERSION, or NAME and then VERSION")
    promote.add_argument("version", metavar="VERSION", nargs="?", type=count)

    export = command("export", "export", "print a model as JSON or SQL")
    export.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    export.add_argument("--format", choices=["json", "sql"], default="json")
    export.add_argument("--dialect", choices=["sqlite", "postgresql"], help="default: sqlite")
    export.add_argument("--table", help="what the SQL reads (default: input)")
    export.add_argument("--probabilities", action="store_true", help="in SQL, one for each class")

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
