"""An argument parser that generates flags from the declarations of `Config`."""

import argparse
from collections.abc import Callable, Collection
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from kfold_np.config.hyperparameters import OPTIONS
from kfold_np.config.options import format_flag
from kfold_np.config.settings import get_sections, is_nullable
from kfold_np.errors import InputError
from kfold_np.utils.parsing import (
    Parser,
    format_value,
    make_integer_parser,
    parse_boolean,
    parse_iteration,
    parse_layer_sizes,
    parse_value,
)

MAX_UNGROUPED_SETTINGS = 8  # With more settings, --help groups them in sections.


class ArgumentParser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str) -> None:
        formatter = partial(argparse.RawDescriptionHelpFormatter, max_help_position=32)
        super().__init__(
            prog, description=description, formatter_class=formatter, allow_abbrev=False
        )
        self.setting_names: Collection[str] = ()
        self.is_grid = False

    def error(self, message: str) -> NoReturn:
        raise InputError(message)

    def add_settings(self, names: Collection[str], is_grid: bool = False) -> None:
        """Add a flag for each setting in `names`. With `is_grid`, each accepts a list of values."""
        self.setting_names, self.is_grid = names, is_grid
        for title, section in get_sections().items():
            group = self.add_argument_group(title) if len(names) > MAX_UNGROUPED_SETTINGS else self
            for name in section:
                if name in names:
                    _add_setting(group, name, is_grid)

    def add_integer(
        self, name: str, low: int, high: int, help: str, default: int | None = None
    ) -> None:
        help = help if default is None else f"{help} ({default})"
        flag = format_flag(name)
        parse = _make_argument_type(flag, make_integer_parser(low, high))
        self.add_argument(flag, type=parse, default=default, metavar="N", help=help)

    def add_path(self, name: str, metavar: str, help: str, **options: Any) -> None:
        self.add_argument(
            name, type=lambda text: Path(text).expanduser(), metavar=metavar, help=help, **options
        )

    def add_iteration(self) -> None:
        help = "best, or an iteration that --keep-every kept"
        parse = _make_argument_type("--iteration", parse_iteration)
        self.add_argument("--iteration", type=parse, metavar="N", help=help)

    def add_json(self) -> None:
        self.add_argument("--json", action="store_true", help="print only JSON")

    def parse_arguments(self, argv: list[str]) -> argparse.Namespace:
        """Parse `argv`. The result's `settings` attribute contains only the explicit settings."""
        args, unknown = self.parse_known_args(argv)
        if unknown:
            flag = unknown[0].partition("=")[0]
            matches = get_close_matches(flag, self._option_string_actions, n=1, cutoff=0.7)
            raise InputError(
                f"unknown argument {unknown[0]}" + "".join(f": try {x}" for x in matches)
            )
        convert = _convert_grid_values if self.is_grid else _convert_value
        given = {name: x for name, x in vars(args).items() if name in self.setting_names}
        args.settings = {name: convert(name, value) for name, value in given.items()}
        return args


def _add_setting(group: Any, name: str, is_grid: bool) -> None:
    option = OPTIONS[name]
    add_argument = partial(group.add_argument, dest=name, default=argparse.SUPPRESS)
    help = f"{option.help} ({format_value(option.default)})" if option.default else option.help
    flags = ["--K", "--k"] if name == "K" else [format_flag(name)]
    if option.parser is not parse_boolean:
        nargs = "+" if is_grid or option.parser is parse_layer_sizes else None
        add_argument(*flags, nargs=nargs, metavar=name.rpartition("_")[2].upper(), help=help)
        return
    add_argument(format_flag(f"no_{name}"), action="store_false", help=argparse.SUPPRESS)
    if is_grid:
        add_argument(*flags, nargs="*", metavar="BOOL", help=help)
    else:
        add_argument(*flags, action="store_true", help=help)


def _make_argument_type[T](flag: str, parser: Parser[T]) -> Callable[[str], T]:
    def parse_argument(text: str) -> T:
        try:
            return parse_value(flag, parser, text)
        except InputError as error:  # argparse would replace a ValueError's message.
            raise argparse.ArgumentError(None, str(error)) from None

    return parse_argument


def _convert_value(name: str, value: Any) -> Any:
    if isinstance(value, list):
        return " ".join(value)  # Layer sizes are separate arguments, such as 64 64.
    return None if value == "none" and is_nullable(name) and name != "out" else value


def _convert_grid_values(name: str, values: Any) -> list[Any]:
    values = values if isinstance(values, list) else [values]
    if OPTIONS[name].parser is parse_layer_sizes and len(values) > 1 and "," not in "".join(values):
        raise InputError(
            f"{format_flag(name)} {' '.join(values)} is ambiguous: "
            "write 64,32 for two layers, or 64, 32, for two runs"
        )
    if not values:  # A Boolean flag without a value is true.
        return [True]
    return [_convert_value(name, value) for value in values]
