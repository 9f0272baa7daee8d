import csv
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import train_small_run
from numpy.testing import assert_allclose
from toy_envs import Renderable, Toy

from kfold_np import Config, InputError, report
from kfold_np.config.task_defaults import TaskProperties, resolve_config
from kfold_np.storage.config_file import write_config
from kfold_np.storage.progress import REQUIRED_COLUMNS, format_csv
from kfold_np.training.record import make_record

# Synthetic runs default to a MuJoCo task, for which `shared_seeds` is disabled.
TASK = TaskProperties("E", 0, 0.01, 100, is_gymnasium_mujoco=True)


def write_runs(
    offsets,
    row_count=10,
    kl=0.01,
    episodes=4,
    length=25,
    explained=0.5,
    batch_steps=100,
    **settings,
):
    """Write one synthetic run per element of `offsets`, with return offset + i at iteration i."""
    for seed, offset in enumerate(offsets, settings.pop("seed", 0)):
        path = Path("s", str(len(list(Path("s").glob("*")))))
        requested = Config(**{"env": "E", "iterations": 10} | settings, seed=seed)
        resolved = resolve_config(requested, TASK)
        write_config(path, resolved, make_record(requested, resolved, {}, {}))
        constants = [0, length, kl, explained, explained]
        iterations = range(1, row_count + 1)
        rows = [[i, batch_steps * i, i, episodes, offset + i, *constants] for i in iterations]
        (path / "progress.csv").write_text(format_csv([REQUIRED_COLUMNS, *rows]))


def get_conditions():
    return {condition["label"]: condition for condition in report("s").details}


def get_controls():
    return {k: [x["control"] for x in v["comparisons"]] for k, v in get_conditions().items()}


def get_notes():
    return " ".join(report("s").notes)


def read_csv(path):
    with Path(path).open() as file:
        return list(csv.DictReader(file))


def test_summary_matches_manual_calculation():
    write_runs([100, 101, 102])
    names = ("env", "K", "seeds", "auc_mean", "auc_std", "final_mean")
    assert [report("s")[0][name] for name in names] == ["E", 4, 3, 106.5, 1, 111]


def test_runs_csv_has_the_settings_of_each_run():
    write_runs([0], K=1, method="gradients", algo="tnpg", seed=7)
    report("s")
    (row,) = read_csv("s/report/runs.csv")
    names = ("env", "algo", "method", "K", "seed", "auc")
    assert [row[name] for name in names] == ["E", "tnpg", "gradients", "1", "7", "5.5"]


def test_against_option_selects_the_control_condition(cli):
    for K in (1, 2, 4):
        write_runs([K, K + 1], K=K)
    details = json.loads(cli("report", "s", "--against", "K=2", "--json")[1])
    differences = [[x["auc"]["difference"] for x in row["comparisons"]] for row in details]
    assert differences == [[-1], [], [2]]
    assert "has no K = 1" not in Path("s/report/report.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("values", "control"), [([True], "K=2 shared_seeds"), ([True, False], "K=2")]
)
def test_against_option_accepts_label_without_shared_seeds(values, control):
    write_runs([0], K=1)
    for shared_seeds in values:
        write_runs([0], K=2, shared_seeds=shared_seeds)
    assert {row["control"] for row in report("s", against="K=2").comparisons} == {control}


def test_unknown_control_error_lists_the_valid_labels():
    for K in (1, 2):
        write_runs([0], K=K)
    with pytest.raises(InputError, match="there are 'K=1', 'K=2'"):
        report("s", against="K=3")


def test_both_methods_are_compared_with_every_k1_control():
    write_runs([0], K=1, center=True)
    write_runs([0], K=1, method="gradients")
    write_runs([0], K=4)
    write_runs([0], K=4, method="gradients")
    assert get_controls() == {
        "K=1": [],
        "K=1 center": [],
        "K=4 method=gradients": ["K=1", "K=1 center"],
        "K=4 method=parameters": ["K=1", "K=1 center"],
    }


@pytest.mark.parametrize(
    ("log_values", "flags"),
    [
        ({}, []),
        ({"kl": 0.0025}, ["realized KL differs (×0.25)"]),
        ({"episodes": 8}, ["batch size differs (×2.00)"]),
    ],
)
def test_comparison_flags_a_confounder(log_values, flags):
    write_runs([0], K=1)
    write_runs([0], **log_values)
    assert get_conditions()["K=4"]["comparisons"][0]["flags"] == flags


@pytest.mark.parametrize(("name", "values"), [("algo", ["trpo", "ppo"]), ("max_kl", [0.15, 0.5])])
def test_condition_is_compared_only_with_its_matching_control(name, values):
    for K in (1, 2):
        for value in values:
            write_runs([0], K=K, **{name: value})
    assert all(get_controls()[f"K=2 {name}={x}"] == [f"K=1 {name}={x}"] for x in values)


def test_report_ignores_min_episodes_at_or_below_k():
    for K, min_episodes in ((1, 4), (2, 4), (4, 1)):
        write_runs([0], K=K, min_episodes=min_episodes)
    assert get_controls()["K=4"] == ["K=1"]


def test_condition_with_different_gamma_is_not_selected_as_control():
    write_runs([0], K=4, gamma=0.995)
    write_runs([0], K=1, gamma=0.5)
    assert get_controls()["K=4 gamma=0.995"] == [] and "has no K = 1 control" in get_notes()


def test_default_max_kl_does_not_prevent_pairing():
    for K in (1, 2, 4):
        write_runs([0], K=K)
    assert get_controls() == {"K=1": [], "K=2": ["K=1"], "K=4": ["K=1"]}


def test_explicit_default_value_is_grouped_with_the_default_condition():
    write_runs([0])
    write_runs([1], max_kl=0.15, seed=1)
    for max_kl in (None, 0.15):
        write_runs([0], K=1, max_kl=max_kl)
    assert get_conditions()["K=4"]["seeds"] == 2
    assert get_controls()["K=4"] == ["K=1", "K=1 max_kl=0.15"]


def test_label_omits_a_setting_that_differs_only_between_tasks():
    write_runs([0], env="A", gamma=0.9)
    write_runs([0], env="B", gamma=0.8)
    assert set(get_conditions()) == {"K=4"}


def test_label_shows_shared_seeds_even_if_it_does_not_vary():
    for K in (1, 4):
        write_runs([0], K=K, shared_seeds=True)
    assert get_controls() == {"K=1": [], "K=4 shared_seeds": ["K=1"]}


def test_shared_seeds_are_compared_with_independent_seeds():
    for shared_seeds in (True, False):
        write_runs([0], shared_seeds=shared_seeds)
    assert get_controls() == {"K=4": [], "K=4 shared_seeds": ["K=4"]}


@pytest.mark.parametrize("name", ["algo", "baseline", "advantages"])
def test_plugin_is_compared_with_the_default(name):
    write_runs([0])
    for value in (1, 2):
        write_runs([value], **{name: "mine:f", f"{name}_kwargs": {"x": value}})
    assert [row["difference"] for row in report("s").comparisons] == [1, 1, 2, 2]


def test_plugin_is_not_compared_with_other_builtins_if_the_default_exists():
    for baseline in ("mlp", "linear", "mine:f"):
        write_runs([0], baseline=baseline)
    assert get_controls()["K=4 baseline=mine:f"] == ["K=4 baseline=mlp"]


def test_plugin_is_paired_despite_settings_that_the_control_does_not_use():
    write_runs([0], K=1, algo="ppo", damping=0.1)
    write_runs([0], algo="ppo", damping=0.3, baseline="mine:Forest")
    assert get_controls()["K=4 baseline=mine:Forest"] == ["K=1 baseline=mlp"]


def test_report_does_not_import_plugins(monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("unimportable.py").write_text("raise SystemExit")
    write_runs([0], algo="unimportable:rule")
    assert set(get_conditions()) == {"K=4 algo=unimportable:rule"}
    assert "unimportable" not in sys.modules


def test_different_factories_are_different_tasks():
    for seed, env in enumerate((Toy, Renderable)):
        train_small_run(env, horizon=5, seed=seed)
    assert [condition["env"] for condition in report("runs")] == ["Renderable", "Toy"]


@pytest.mark.parametrize(
    "files",
    [
        {"config.json": '{"theme": "dark"}'},
        {"progress.csv": "time/fps,rollout/ep_rew_mean\n1,2\n"},
        {"progress.csv": "epoch,loss\n1,2\n", "config.json": '{"lr": 0.1}'},
    ],
)
def test_unrelated_files_are_ignored(files):
    write_runs([0, 1])
    Path("s/other").mkdir()
    for name, text in files.items():
        Path("s/other", name).write_text(text)
    assert get_conditions()["K=4"]["seeds"] == 2


@pytest.mark.parametrize("name", ["config.json", "progress.csv"])
def test_corrupt_run_raises_error(name):
    write_runs([0, 1])
    Path("s/1", name).write_text("damaged")
    with pytest.raises(InputError, match=name):
        report("s")


@pytest.mark.parametrize("row_count", [0, 9])
def test_unfinished_run_is_excluded(row_count):
    write_runs([0, 2])
    write_runs([1000], row_count=row_count, seed=2)
    assert [report("s")[0][name] for name in ("seeds", "unfinished", "auc_mean")] == [2, 1, 6.5]
    assert f"unfinished ({10 * row_count}%)" in get_notes()


def test_condition_without_finished_runs_has_no_statistics():
    write_runs([0], row_count=0)
    assert [report("s")[0][name] for name in ("seeds", "unfinished", "auc_mean")] == [0, 1, None]


@pytest.mark.parametrize("byte_count", [5, 9, 24])
def test_run_with_truncated_last_row_is_unfinished(byte_count):
    write_runs([0, 1, 2])
    log = Path("s/1/progress.csv")
    log.write_bytes(log.read_bytes().rstrip()[:-byte_count])
    assert [report("s")[0][name] for name in ("seeds", "unfinished")] == [2, 1]


def test_duplicate_run_is_counted_once():
    write_runs([0, 2])
    write_runs([0])
    assert report("s")[0]["seeds"] == 2 and "counted once" in get_notes()


def test_duplicate_seed_with_different_results_raises_error():
    write_runs([0])
    write_runs([7])
    with pytest.raises(InputError, match="but not its results"):
        report("s")


def test_interquartile_mean_requires_ten_seeds():
    write_runs(range(9), K=1)
    write_runs(range(10), K=2)
    assert [condition["auc_iqm"] for condition in report("s")] == [None, 10]


@pytest.mark.parametrize("budget", [{}, {"iterations": None, "steps": 1000}])
def test_curve_csv_has_the_mean_with_its_t_interval(budget):
    write_runs([0, 2], **budget)
    report("s")
    rows = read_csv("s/report/returns.csv")
    assert_allclose([float(row["mean"]) for row in rows], np.arange(2, 12))
    assert_allclose([float(row["steps"]) for row in rows], np.arange(50, 1000, 100))
    assert float(rows[0]["high"]) == pytest.approx(2 + 12.7062, abs=1e-4)


@pytest.mark.slow
def test_figure_matches_the_table_under_an_iteration_budget(report_figures):
    write_runs([0, 0], K=1)
    write_runs([1], K=4)
    write_runs([1], K=4, seed=1, batch_steps=1000)
    result = report("s")
    (axes,) = result.plot().axes
    assert (axes.get_xlabel(), axes.lines[0].get_xdata()[-1]) == ("iterations", 10)
    assert_allclose([x.get_ydata()[-1] for x in axes.lines], [x["final_mean"] for x in result])
    assert_allclose([x.get_ydata().mean() for x in axes.lines], [x["auc_mean"] for x in result])


@pytest.mark.slow
def test_report_writes_pdf_figures(cli, report_figures):
    write_runs([0, 2], env="$x^$")
    assert cli("report", "s", "--format", "pdf", "--out", "o")[0] == 0
    for name in ("returns", "kl", "explained_variance"):
        assert Path(f"o/{name}.pdf").read_bytes().startswith(b"%PDF")


def test_environment_name_is_escaped_in_reports():
    write_runs([0, 2], env="=cmd|x")
    report("s")
    assert read_csv("s/report/returns.csv")[0]["env"] == "'=cmd|x"
    assert "| =cmd\\|x |" in Path("s/report/report.md").read_text("utf-8")


@pytest.mark.slow
def test_missing_explained_variance_omits_only_its_figure(cli, report_figures):
    write_runs([0, 1], advantages="mine:rloo", explained="")
    json.loads(cli("report", "s", "--json")[1], parse_constant=pytest.fail)
    assert sorted(file.stem for file in Path("s/report").glob("*.png")) == ["kl", "returns"]


@pytest.mark.parametrize(
    ("k1_values", "k4_values", "suggestion"),
    [
        ({"episodes": 1}, {}, "set --min-episodes 4, or --batch-size 100 on E."),
        ({"min_episodes": 4}, {"length": 50}, "set --batch-size 200 on E."),
        ({"episodes": 5, "length": 5}, {"episodes": 9, "length": 5}, "a larger budget"),
        ({"episodes": 2, "batch_size": 50}, {}, "the same --batch-size"),
        ({"episodes": 6}, {"episodes": 8, "shared_seeds": True}, "a multiple of K"),
    ],
)
def test_batch_size_note_suggests_the_flag_that_determines_batch_size(
    k1_values, k4_values, suggestion
):
    write_runs([0, 1], K=1, **{"batch_size": 25} | k1_values)
    write_runs([0, 1], K=4, batch_size=25, **k4_values)
    assert suggestion in get_notes()
    assert ("--min-episodes" in get_notes()) == ("--min-episodes" in suggestion)


@pytest.mark.parametrize("match_kl", [False, True])
def test_step_size_note_suggests_match_kl_only_if_disabled(match_kl):
    write_runs([0, 1], K=1, match_kl=match_kl)
    write_runs([0, 1], K=4, match_kl=match_kl, kl=0.1)
    assert "step sizes differ" in get_notes() and ("--match-kl" in get_notes()) != match_kl


@pytest.mark.parametrize("update_count", [9, 10])
def test_note_reports_fewer_than_ten_updates(update_count):
    write_runs([0], row_count=update_count, iterations=update_count)
    assert ("E has runs of under 10 updates" in get_notes()) == (update_count < 10)


def test_report_records_have_only_scalar_values():
    for K in (1, 4):
        for sizes in ((8,), (8, 8)):
            write_runs([K, K + 2], K=K, policy_hidden=sizes)
    result = report("s")
    for records in (result, result.comparisons, result.runs):
        assert all(pd.api.types.is_scalar(x) for record in records for x in record.values())
    assert pd.DataFrame(result).set_index(["K", "policy_hidden"])["auc_mean"][4, "8,8"] == 10.5
    assert [row["difference"] for row in result.comparisons] == [3] * 4 and len(result.runs) == 8


def test_cli_output_matches_python_api_result(cli):
    write_runs([0, 1])
    assert cli("report", "s")[1].startswith(str(report([Path("s")])))


@pytest.mark.parametrize(
    ("directories", "options"), [([], {}), ([3], {}), (["s"], {"format": "gif"})]
)
def test_invalid_arguments_are_rejected(directories, options):
    write_runs([0])
    with pytest.raises(InputError):
        report(*directories, **options)
