"""With no method named, the one that gets the best agent soonest and fits what the user chose."""

from collections.abc import Sequence
from importlib.util import find_spec

from spikewright.tasks.task import Task
from spikewright.training.experiment import Draft
from spikewright.training.methods import DQN, NEAT, PPO, Backprop, Imitation, Method

_BACKPROP_ROWS = 500  # For training. From here on it scores better than NEAT.
_LAYER_CODINGS = {"direct", "greedy", "linear"}
_LIF_FAMILY = {"lif", "adaptive", "ternary", "asymmetric", "relu"}  # Their gradients are tame.


def usual_method(task: Task, drafts: Sequence[Draft], has_preset: bool) -> type[Method]:
    chosen = {key for each in drafts for key in each.get("method", ())} - {"name"}
    codings = _names(drafts, "encoder") | _names(drafts, "decoder")
    table, picture = task.observations.table, task.observations.picture
    gradient: type[Method] = Backprop if table else PPO
    if "teacher" in chosen and not table:
        return Imitation
    if picture:
        fits_dqn = task.actions.kind == "discrete" and "linear" not in codings
        only_ppo = chosen - {*DQN.model_fields} and chosen <= {*PPO.model_fields}
        return DQN if fits_dqn and not only_ppo else PPO
    if table and (table.has_recordings or table.is_numeric):
        return Backprop
    if chosen - {*gradient.model_fields} or codings - _LAYER_CODINGS:
        return NEAT
    if chosen - {*NEAT.model_fields} or codings:
        return gradient
    # NEAT's usual values, such as a few hidden neurons or a long window, would ruin the other.
    if has_preset or chosen & {"hidden", "window", "recurrent"} or not find_spec("torch"):
        return NEAT
    if any(each.get(part) for each in drafts for part in ("encoder", "decoder")):
        return NEAT
    neurons = [str(each["neuron"].get("name")).lower() for each in drafts if each.get("neuron")]
    if table:
        return Backprop if task.rows >= _BACKPROP_ROWS and not neurons else NEAT
    return NEAT if {*neurons} - _LIF_FAMILY or task.suits_evolution else PPO


def _names(drafts: Sequence[Draft], part: str) -> set[str]:
    tables = (each.get(part, {}) for each in drafts)
    return {str(each["name"]).lower() for each in tables if "name" in each}
