"""The declaration of one setting, from which its flag, help text and validation are generated."""

from dataclasses import field
from typing import Any, NamedTuple

from kfold_np.utils.parsing import Parser


class Option(NamedTuple):
    default: Any
    parser: Parser[Any]
    help: str
    section: str = ""  # The title of the section of --help that starts at this setting.
    nullable: bool = False  # Whether None is a valid non-default value.
    biased: bool = False  # Whether a non-default value biases the gradient.
    annealed: bool = False  # Whether the `anneal_to` schedule scales the value.
    # The built-in step rules or baselines that read the setting. Empty means all.
    used_by: tuple[str, ...] = ()


def declare_option[T](default: T, parser: Parser[T], help: str, **attributes: Any) -> T:
    """Return a dataclass field whose metadata is an `Option`."""
    option = Option(default, parser, help, **attributes)
    return field(default=default, metadata={"option": option})


def format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")
