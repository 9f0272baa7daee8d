"""The `report` command."""

from argparse import Namespace
from typing import Any

from kfold_np.cli.arguments import ArgumentParser
lazy from kfold_np.experiments.report import report

SUMMARY = "tables and figures that compare runs"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_path("directories", "DIR", "run directories, or their parents", nargs="+")
    parser.add_json()
    parser.add_path("--out", "DIR", "the output directory, if not report/ in the first DIR")
    parser.add_argument(
        "--against", metavar="LABEL", help="the control condition, instead of the default ones"
    )
    parser.add_argument("--format", choices=["png", "pdf"], default="png", help="of the figures")


def run_command(args: Namespace) -> list[dict[str, Any]]:
    result = report(*args.directories, out=args.out, against=args.against, format=args.format)
    print(f"{result}\n\nTables, figures and their data are in {result.out}")
    return result.details
