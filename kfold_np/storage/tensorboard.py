"""TensorBoard event files with the columns of progress.csv. TensorBoard is optional."""

import math
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

lazy from tensorboard.compat.proto.event_pb2 import Event
lazy from tensorboard.summary.writer.record_writer import RecordWriter

from kfold_np.errors import InputError
from kfold_np.storage.progress import NUMERIC_COLUMNS, Row
from kfold_np.utils.files import guard_write


def require_tensorboard() -> None:
    if find_spec("tensorboard") is None:
        raise InputError("--tensorboard requires the tensorboard package: pip install tensorboard")


class TensorBoardWriter:
    """Writes one scalar per numeric column, indexed by the step count.

    TensorBoard's `EventFileWriter` is not used, because it writes in a background thread, where
    `guard_write` cannot handle its errors.
    """

    def __init__(self, directory: Path) -> None:
        # TensorBoard reads the files in name order, so a resumed run's file must sort last.
        self.path = directory / f"events.out.tfevents.{time.time_ns()}"
        self._append_event(file_version="brain.Event:2")

    def write_row(self, row: Row) -> None:
        scalars = [
            {"tag": name, "simple_value": row[name]}
            for name in NUMERIC_COLUMNS
            if name != "steps" and math.isfinite(row[name])
        ]
        self._append_event(step=row["steps"], summary={"value": scalars})

    def _append_event(self, **fields: Any) -> None:
        event = Event(wall_time=time.time(), **fields)
        with guard_write(self.path), self.path.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())
