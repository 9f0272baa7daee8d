import errno

import pytest
from helpers import SMALL_SETTINGS, train_small_run
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.summary.writer.record_writer import RecordWriter

from kfold_np import Config, InputError, resume, train

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.mark.parametrize("name", ["return_mean", "kl", "explained_variance", "entropy"])
@pytest.mark.slow
def test_scalars_match_progress_log_after_resume(name):
    run = resume(train_small_run(tensorboard=True).path, iterations=4, workers=1)
    events = EventAccumulator(str(run.path)).Reload().Scalars(name)
    assert [event.step for event in events] == run.progress["steps"].tolist()
    assert [event.value for event in events] == pytest.approx(run.progress[name], rel=1e-6)


def test_unreported_column_has_no_scalar():
    run = train_small_run(tensorboard=True)
    assert "success_rate" not in EventAccumulator(str(run.path)).Reload().Tags()["scalars"]


def test_disk_full_error_names_event_file(monkeypatch):
    def raise_disk_full(writer, data):
        raise OSError(errno.ENOSPC, "No space left on device")

    config = Config(env="CartPole-v1", iterations=2, tensorboard=True, **SMALL_SETTINGS)
    with pytest.raises(InputError, match=r"cannot write to .*events\.out.*: No space left"):
        train(
            config, callback=lambda row: monkeypatch.setattr(RecordWriter, "write", raise_disk_full)
        )
