"""The entry point: it dispatches one command, and converts its outcome to an exit status."""

import json
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from kfold_np.cli import audit, evaluate, lecture, report, resume, sweep, train
from kfold_np.cli.arguments import ArgumentParser
from kfold_np.cli.display import get_program_name
from kfold_np.errors import InputError, RunError
from kfold_np.utils.console import SafeStream, install_safe_streams
from kfold_np.utils.cpu import SINGLE_THREAD_ENVIRONMENT

# These modules import their dependencies lazily, so that --help loads neither NumPy nor MuJoCo.
COMMANDS = {
    "train": train,
    "resume": resume,
    "eval": evaluate,
    "audit": audit,
    "lecture": lecture,
    "sweep": sweep,
    "report": report,
}
EXAMPLES = [
    "--env Hopper-v4 --K 4",
    "eval runs/Hopper-v4_K4_seed0 --iteration best --video hop.gif",
    "sweep --env Hopper-v4 --K 1 2 4 --seed 0 1 2 --out study",
    "report study",
    "audit --estimator my_module:my_advantages",
]
REQUIRED_PACKAGES = ("numpy", "scipy", "gymnasium", "mujoco", "imageio", "cloudpickle", "glfw")


def main(argv: list[str] | None = None) -> int:
    # BLAS reads these variables when NumPy is imported.
    os.environ.update(SINGLE_THREAD_ENVIRONMENT)
    with install_safe_streams() as stdout, _interrupt_on_sigterm() as received_signals:
        try:
            _run_command(parse_arguments(sys.argv[1:] if argv is None else argv), stdout)
        except InputError as error:
            return _report_error(2, " ".join(str(error).split()))
        except RunError as error:
            return _report_error(1, str(error))
        except ModuleNotFoundError as error:
            if error.name not in REQUIRED_PACKAGES:
                raise
            return _report_error(
                1, f"{error.name} is not installed: run pip install . in the checkout"
            )
        except KeyboardInterrupt as interrupt:
            print("\nInterrupted.", *interrupt.args, file=sys.stderr)
            return 128 + (signal.SIGTERM if received_signals else signal.SIGINT)
        if stdout.error:
            cause = stdout.error.strerror
            return _report_error(1, f"the command finished, but its output was lost: {cause}")
    return 0


def parse_arguments(argv: list[str]) -> Namespace:
    """Parse `argv` with the selected command's parser. The default command is `train`."""
    has_command = bool(argv) and not argv[0].startswith("-")
    command = argv[0] if has_command else "train"
    if command not in COMMANDS:
        raise InputError(f"unknown command {command!r}: expected one of {', '.join(COMMANDS)}")
    if has_command:
        parser = ArgumentParser(f"{get_program_name()} {command}", COMMANDS[command].SUMMARY)
    else:
        parser = ArgumentParser(get_program_name(), _format_overview())
    parser.set_defaults(command=command)
    COMMANDS[command].add_arguments(parser)
    return parser.parse_arguments(argv[has_command:])


def _format_overview() -> str:
    examples = "\n".join(f"  {get_program_name()} {example}" for example in EXAMPLES)
    commands = "\n".join(f"  {name:8} {module.SUMMARY}" for name, module in COMMANDS.items())
    return (
        f"K-fold baselines for policy gradients.\n\nexamples:\n{examples}\n\n"
        f"commands (each has --help):\n{commands}"
    )


def _run_command(args: Namespace, stdout: SafeStream) -> None:
    is_json = getattr(args, "json", False)
    if is_json:
        stdout.redirect_other_output()
    if os.environ.get("MUJOCO_GL") and args.command != "report":
        _check_opengl()
    try:
        result = COMMANDS[args.command].run_command(args)
    except SystemExit as error:
        raise RunError(f"the environment ended the process with exit code {error.code}") from None
    if is_json:
        stdout.write(json.dumps(result, indent=2) + "\n")


def _check_opengl() -> None:
    """Validate MUJOCO_GL: importing MuJoCo loads that OpenGL library, even without rendering."""
    try:
        import_module("mujoco")
    except (AttributeError, OSError, RuntimeError) as error:
        raise InputError(
            f"MuJoCo cannot load MUJOCO_GL={os.environ['MUJOCO_GL']} ({error}): "
            "install that library, or unset the variable"
        ) from None


@contextmanager
def _interrupt_on_sigterm() -> Iterator[list[int]]:
    """Handle SIGTERM as Ctrl-C, so that environments are closed. Yield the signals received."""
    received_signals: list[int] = []

    def handle_signal(number: int, _: object) -> None:
        received_signals.append(number)
        # `timeout` sends SIGTERM twice. The second signal must not abort cleanup.
        if len(received_signals) == 1:
            raise KeyboardInterrupt

    previous_handler = signal.signal(signal.SIGTERM, handle_signal)
    try:
        yield received_signals
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _report_error(exit_status: int, message: str) -> int:
    print(f"error: {message}", file=sys.stderr)
    return exit_status
