"""Standard streams that tolerate write errors, and shell quoting."""

import io
import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO


class SafeStream:
    """A UTF-8 stream that stores a write error in `error` and discards all later output.

    A closed pipe or a full disk therefore does not abort training.
    """

    def __init__(self, stream: TextIO | None) -> None:
        self.stream = stream or io.StringIO()
        self.error: OSError | None = None
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")

    def write(self, text: str) -> int:
        try:
            self.stream.write(text)
            self.stream.flush()
        except OSError as error:
            self.error = error
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.stream.fileno())
        return len(text)

    def redirect_other_output(self) -> None:
        """Reserve stdout for this object, and redirect all other writes to stderr.

        File descriptor 1 is never restored, because native libraries flush their buffers at exit.
        """
        sys.stdout = sys.stderr
        if self.stream is sys.__stdout__:
            self.stream = os.fdopen(os.dup(1), "w", encoding="utf-8")
            os.dup2(2, 1)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@contextmanager
def install_safe_streams() -> Iterator[SafeStream]:
    """Wrap `sys.stdout` and `sys.stderr` in `SafeStream`s, and yield the one for stdout."""
    # Open the null device on any closed standard descriptor. Otherwise the next file opened would
    # reuse that descriptor and receive console output.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdout, sys.stderr = stdout, stderr = SafeStream(sys.stdout), SafeStream(sys.stderr)
    try:
        yield stdout
    finally:
        sys.stdout, sys.stderr = stdout.stream, stderr.stream


def quote_shell_argument(argument: str) -> str:
    """Quote `argument` for this platform's shell."""
    if sys.platform != "win32":
        return shlex.quote(argument)
    if re.fullmatch(r"[\w.:\\/=+-]+", argument):
        return argument
    # Backslashes are escape characters only before a quote, which includes the closing quote.
    escaped = re.sub(r'(\\+)(?="|\Z)', r"\1\1", argument).replace('"', '\\"')
    return f'"{escaped}"'
