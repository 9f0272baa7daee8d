from kfold_np import Config
from kfold_np.config.settings import merge_settings


def test_preset_overrides_defaults():
    config = Config(preset="poster-tnpg")
    assert (config.algo, config.horizon) == ("tnpg", 500)


def test_explicit_settings_override_preset():
    config = Config(preset="poster-tnpg", max_kl="0.2", steps="1e6")
    assert (config.max_kl, config.steps) == (0.2, 10**6)


def test_merged_preset_overrides_base_settings():
    base = Config(preset="poster-tnpg").to_dict()
    assert Config(**merge_settings(base, {"preset": "poster-trpo"})).algo == "trpo"


def test_merged_iteration_budget_replaces_step_budget():
    base = Config(preset="poster-tnpg", steps="1e6").to_dict()
    config = Config(**merge_settings(base, {"iterations": "1_000", "preset": "poster-trpo"}))
    assert (config.steps, config.iterations) == (None, 1000)


def test_defaults_match_published_algorithm():
    config = Config()
    assert (config.method, config.algo) == ("parameters", "trpo")
    assert (config.baseline, config.baseline_steps) == ("mlp", 10)
    assert (config.policy_hidden, config.baseline_hidden) == ((100, 50, 25), (32, 32))


def test_defaults_have_no_bias_flags():
    assert Config().get_bias_flags() == []


def test_bias_flags_list_each_biased_setting():
    assert Config(gae_lambda=0.9, center=True).get_bias_flags() == ["--gae-lambda", "--center"]
