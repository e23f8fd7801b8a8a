"""Defines the `fitline` command. Only the commands that need the server import it."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from app.client.cli.arguments import Parser, add_commands
from app.client.cli.flags import count
from app.imports import importing_quickly


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        return arguments.run(arguments) or 0
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    """Each command sets `run`, which takes the arguments and may return an exit code."""
    parser = Parser(prog="fitline", description="Trains and serves linear models.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    serve = commands.add_parser("serve", help="serve the API and the dashboard, and train")
    serve.add_argument("--host", default="127.0.0.1", help="any but a local one needs a key")
    serve.add_argument("--port", type=_port, default=8000, help="default: 8000; 0 picks a free one")
    serve.add_argument("--workers", type=count, default=1, help="API processes (default: 1)")
    serve.add_argument(
        "--example", action="store_true", help="on an empty store, train a model of house prices"
    )
    serve.set_defaults(run=_serve)

    worker = commands.add_parser("worker", help="only train, for a service on the same database")
    worker.set_defaults(run=_work)

    for name, summary, folder in (
        ("backup", "copy and verify the store, even while it is in use", "a new or empty one"),
        ("restore", "load a backup into an empty store", "a backup, or any data folder"),
    ):
        copying = commands.add_parser(
            name,
            help=summary,
            description=f"{summary.capitalize()}.",
            epilog="The store is what FITLINE_DATA_DIR, FITLINE_DATABASE_URL and"
            " FITLINE_STORAGE_URL name, as for `fitline serve`.",
        )
        copying.add_argument("folder", metavar="FOLDER", type=Path, help=folder)
        copying.set_defaults(run=_copy, command=name)

    add_commands(commands)
    return parser


def _serve(arguments: argparse.Namespace) -> int:
    with importing_quickly():
        from app.server import serve

    return serve(arguments.host, arguments.port, arguments.workers, example=arguments.example)


def _work(_: argparse.Namespace) -> int:
    with importing_quickly():
        from app.server import work

    return work()


def _copy(arguments: argparse.Namespace) -> int:
    with importing_quickly():
        from app.backup import backup, restore, run

    return run(backup if arguments.command == "backup" else restore, arguments.folder)


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError("must be a whole number from 0 to 65535")
    return int(text)


if __name__ == "__main__":
    sys.exit(main())
