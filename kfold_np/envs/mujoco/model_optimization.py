"""Faster, bit-identical versions of the MuJoCo models that Gymnasium ships."""

import hashlib
from copy import copy
from pathlib import Path
from typing import Any
from warnings import catch_warnings

import mujoco

from kfold_np.envs.mujoco.runtime import filter_mujoco_log

# The keys are SHA-256 prefixes of the XML files for which tests verify identical physics. The value
# is True if the model has few enough contact pairs to declare explicitly. Other models run
# unchanged.
KNOWN_MODELS = {
    "3ce93a055ffdcd83c0c701d2400768e4": True,  # hopper.xml
    "ac13373c7ac9003a5311c4704b314ed1": True,  # walker2d.xml
    "6bed53a6cc3ca73c4fe8ac3486d3b422": True,  # walker2d_v5.xml
    "11797a5d69e8ac955e89ca6fdd3a0087": True,  # half_cheetah.xml
    "cd5f83ef0ea35b0969e65d360c5bacd5": True,  # ant.xml
    "25b0d46bf5522920fea6a579353aee39": False,  # swimmer.xml
    "85816f372c826d2094b4a598918233bd": False,  # humanoid.xml
}


def optimize_model(env: Any) -> Any:
    """Return a copy of a model in `KNOWN_MODELS`, with constant-result searches disabled."""
    digest = hashlib.sha256(Path(env.fullpath).read_bytes()).hexdigest()[:32]
    if digest not in KNOWN_MODELS:
        return env.model
    model = copy(env.model)
    if KNOWN_MODELS[digest]:
        model = _declare_contact_pairs(model, env.fullpath)
    # Each model in `KNOWN_MODELS` has one kinematic tree, and so at most one constraint island.
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_ISLAND)
    return model


def _declare_contact_pairs(model: Any, xml_path: str) -> Any:
    """Compile the model with explicit contact pairs, so that no step runs broad-phase collision.

    All geoms are moved to overlap, so that MuJoCo enumerates the pairs and their mixed parameters.
    """
    data, spec = mujoco.MjData(model), mujoco.MjSpec.from_file(xml_path)
    # The mid-phase uses the bodies' bounding volumes, which do not follow `geom_xpos`.
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_MIDPHASE)
    mujoco.mj_kinematics(model, data)
    data.geom_xpos *= 1e-3
    mujoco.mj_collision(model, data)
    for geom in spec.geoms:
        geom.contype = geom.conaffinity = 0
    for pair, contact in {tuple(contact.geom): contact for contact in data.contact}.items():
        names = {f"geomname{i + 1}": model.geom(geom).name for i, geom in enumerate(pair)}
        parameters = {name: getattr(contact, name) for name in ("friction", "solref", "solimp")}
        spec.add_pair(**names, **parameters, condim=contact.dim, margin=contact.includemargin)
    # Suppress the same warnings as `make_env`.
    with filter_mujoco_log(), catch_warnings(action="ignore"):
        return spec.compile()
