"""Notes on the confounders of a report's comparisons, and on the flags that remove them."""

import math

import numpy as np

from kfold_np.experiments.conditions import Condition
from kfold_np.experiments.controls import Controls
from kfold_np.experiments.statistics import MISMATCH_RATIO, has_mismatch

MIN_UPDATE_COUNT = 10


def diagnose_comparisons(conditions: list[Condition], controls: Controls) -> list[str]:
    notes = [
        f"{condition.env} has runs of under {MIN_UPDATE_COUNT} updates, too few to compare: "
        "raise --steps or --iterations."
        for condition in conditions
        if any(len(log["steps"]) < MIN_UPDATE_COUNT for log in condition.logs)
    ]
    notes += [
        f"The files, code or parameters of {part.partition('_digest=')[0]} differ between runs, "
        "so their labels have a digest, and they are not pooled or paired."
        for condition in conditions
        for part in condition.label.split()
        if "_digest=" in part
    ]
    pairs = [(condition, control) for condition in controls for control in controls[condition]]
    for a, b in pairs:
        if has_mismatch("kl", a, b):
            notes.append(f"The conditions' step sizes differ: {_suggest_kl_flags(a, b)}.")
        if has_mismatch("batch", a, b):
            suggestion = _suggest_batch_flags(a, b, conditions)
            notes.append(f"The conditions' batch sizes differ: {suggestion}.")
    if len(pairs) > 1:
        notes.append(
            "The confidence intervals are not corrected for multiple comparisons: by chance, "
            "1 in 20 excludes a true difference of 0."
        )
    return list(dict.fromkeys(notes))


def _suggest_kl_flags(a: Condition, b: Condition) -> str:
    is_matched = a.settings["match_kl"] and b.settings["match_kl"]
    if is_matched and a.settings["max_kl"] == b.settings["max_kl"]:
        return "some runs rejected steps, or annealed δ further; see progress.csv"
    return "--match-kl, with one --max-kl for all or none, makes their KL divergences equal"


def _suggest_batch_flags(a: Condition, b: Condition, conditions: list[Condition]) -> str:
    if a.settings["batch_size"] != b.settings["batch_size"]:
        return "give them the same --batch-size"
    smaller, larger = sorted((a, b), key=lambda x: x.compute_measure("batch").mean())
    if not _is_min_episodes_binding(larger):
        if larger.settings.get("shared_seeds"):
            return "shared seeds round the episode count up to a multiple of K; raise --batch-size"
        return "their episode lengths were hard to predict, which a larger budget averages out"
    same_task = [x for x in conditions if x.env == a.env and x.runs]
    episode_count = max(map(_get_min_episode_count, same_task))
    max_length = max(log["length_mean"].max() for x in same_task for log in x.logs)
    batch_flag = f"--batch-size {math.ceil(episode_count * max_length)} on {a.env}"
    if _get_min_episode_count(larger) > _get_min_episode_count(smaller):
        return f"set --min-episodes {episode_count}, or {batch_flag}"
    return f"set {batch_flag}"


def _get_min_episode_count(condition: Condition) -> int:
    return max(condition.settings["K"], condition.settings["min_episodes"])


def _is_min_episodes_binding(condition: Condition) -> bool:
    """Return whether `min_episodes` causes at least half of a batch size mismatch."""
    batch_size, excess_steps = condition.settings["batch_size"], []
    for log in condition.logs:
        excess = np.maximum(log["episodes"] * log["length_mean"] - batch_size, 0)
        excess_steps.append(
            np.mean(excess * (log["episodes"] == _get_min_episode_count(condition)))
        )
    return bool(np.mean(excess_steps) > batch_size * (MISMATCH_RATIO - 1) / 2)
