"""Small tasks whose returns are driven by random demand, arrivals or prices.

The ids have the form kfold_np:Inventory-v0. Each class defines `compute_heuristic_action`.
"""

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

TASK_SPECS = {
    f"kfold_np:{name}-v0": EnvSpec(
        f"{name}-v0", f"kfold_np.tasks.{module}:{name}Env", max_episode_steps=horizon
    )
    for name, module, horizon in [
        ("Inventory", "inventory", 100),
        ("LoadBalance", "load_balance", 200),
        ("Market", "market", 200),
    ]
}

# Register each task for `gym.make`, unless its id is already registered.
for spec in TASK_SPECS.values():
    if all(other.name != spec.name for other in gym.registry.values()):
        gym.registry[spec.id] = spec
