"""PPO: its arithmetic against values worked out by hand, and that it really learns."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from toys import Quiz

import spikewright as sw
from spikewright.model.actions import Actions
from spikewright.training.methods.gradient.heads import Heads
from spikewright.training.methods.ppo.critic import discounted
from spikewright.training.methods.ppo.moments import Moments
from spikewright.training.methods.ppo.objective import Objective
from spikewright.training.methods.ppo.rollouts import Rollout, inputs_of
from spikewright.training.methods.ppo.trainer import stretches
from spikewright.training.resolving import Resolver

QUIET = {"threads": 1, "progress": False}


def short(**changes):
    return sw.PPO(**{"validation_episodes": 4, "test_episodes": 20, "validate_every": 5} | changes)


def test_it_swings_a_pendulum_up_with_a_smooth_torque():
    run = sw.train("Pendulum-v1", short(steps=120_000), **QUIET)
    assert run.score > -200  # Random play gets -1,200.
    env, torques = gym.make("Pendulum-v1"), set()
    for seed in range(200):
        torques.add(run.agent.act(env.reset(seed=seed)[0]).item())
    assert len(torques) > 50


def test_a_streaming_agent_balances_a_pole_whose_speeds_are_hidden():
    def positions():
        box = spaces.Box(-np.inf, np.inf, (2,))
        return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda o: o[::2], box)

    run = sw.train(positions, short(steps=80_000, carry_state=True), **QUIET)
    design = run.agent.design
    assert (design.window, design.frames.stack) == (1, 1)
    assert run.score > 400  # With no memory, about 50.


def test_each_entry_of_a_large_action_is_learned_apart():
    """Twelve switches have 4,096 combinations, which is more than Q-learning takes."""

    def switches():
        both = spaces.MultiBinary(12), spaces.MultiBinary(12)
        return Quiz(*both, lambda shown, action: np.mean(shown == action))

    assert sw.train(switches, short(steps=30_000, gamma=0.0), **QUIET).score > 0.95


@pytest.mark.parametrize(
    "neuron", ["lif", "adaptive", "asymmetric", "cuba-lif", "izhikevich", "relu"]
)
def test_any_neuron_learns(neuron):
    method = short(steps=4000, rollout=256, gamma=0.0, learning_rate=5e-3)
    assert sw.train("toys:Sign-v0", method, neuron=neuron, **QUIET).score > 0.9


@pytest.mark.parametrize(
    "changes",
    [{}, {"frame_stack": 3}, {"carry_state": True}, {"carry_state": True, "window": 3}],
    ids=str,
)
def test_the_learner_computes_what_was_played(changes):
    """The engine plays and PyTorch learns, so any difference would be a bias in every gradient."""
    draft = {"task": "CartPole-v1", "method": {"name": "ppo", "rollout": 640, **changes}}
    with Resolver(None, 1) as resolver:
        experiment, task, design, *_ = resolver.resolve(draft)
        trainer, rng = experiment.method.start(design, task, 0), np.random.default_rng(0)
        trainer.advance()
        played = trainer.players.play(
            trainer.actor.export(), trainer.scaling, trainer._noise(rng), 1
        )
    rows, present = stretches(played.over, played.acted, 7 if design.carry_state else 1, rng)
    inputs = inputs_of(design, trainer.scaling, played.seen.reshape(640, *played.seen.shape[2:]))
    starts = [torch.tensor(each).flatten(0, 1)[rows[0]] for each in played.states]
    outputs = trainer.actor(torch.tensor(inputs[rows]), starts).outputs.detach().numpy()
    agrees = np.isclose(outputs, played.outputs.reshape(640, 2)[rows], atol=1e-5).all(axis=2)
    assert played.over.any()
    assert agrees[present > 0].mean() > 0.99  # Another order of sums may flip a rare spike.


@pytest.mark.parametrize("seed", range(20))
def test_stretches_hold_each_decision_once_and_never_cross_an_episodes_end(seed):
    rng = np.random.default_rng(seed)
    shape, length = rng.integers(2, 20, 2), int(rng.integers(1, 9))
    acted = rng.random(shape) > 0.05
    over = (rng.random(shape) < 0.2) | ~acted
    rows, present = stretches(over, acted, length, rng)
    assert len(rows) <= length
    assert sorted(rows[present > 0]) == np.flatnonzero(acted).tolist()
    follows = present[1:] > 0
    assert (np.diff(rows, axis=0)[follows] == shape[1]).all()
    assert not over.ravel()[rows[:-1]][follows].any()


def test_some_copies_start_anew_in_each_round_and_do_not_count_in_the_return():
    """A round has 7 steps in each of 8 copies, and an episode 10."""
    method = short(steps=56 * 10, rollout=56, environments=8, restarts=0.25)
    assert sw.train("toys:Sign-v0", method, **QUIET).progress.episodes == 6 * 7


def test_advantages_decay_and_stop_at_an_episodes_end():
    errors, over = np.array([[1.0], [2], [4], [8]]), np.array([[0], [0], [1], [0]], bool)
    assert discounted(errors, over, 0.5).ravel().tolist() == [3, 4, 4, 8]


def test_the_objective_has_the_gradient_of_ppo_with_a_kl_penalty():
    """Against torch.distributions, at the rollout's own policy and away from it."""
    space = spaces.Dict(a=spaces.MultiDiscrete([2, 3]), b=spaces.Box(-9, 9, (2,)))
    actions, rng = Actions.of(space), np.random.default_rng(0)
    outputs, noise = rng.normal(0, 0.2, (2, 6, 1, 7)).astype(np.float32)
    deviations, advantages = np.array([0.1, 0.3]), rng.normal(size=(6, 1))
    decisions = actions.from_outputs(outputs + noise)
    rollout = Rollout(
        **dict.fromkeys(Rollout._fields) | {"outputs": outputs, "decisions": decisions}
    )
    settings, rows = sw.PPO(entropy=0, kl_penalty=0.7), torch.arange(6)
    objective = Objective(settings, Heads(actions), rollout, advantages, noise, deviations)

    def policy(own):
        first, second, means = own.split([2, 3, 2], dim=1)
        normal = torch.distributions.Normal(means, torch.tensor(deviations).float())
        choices = (torch.distributions.Categorical(logits=each) for each in (first, second))
        return *choices, torch.distributions.Independent(normal, 1)

    old = torch.tensor(outputs[:, 0], requires_grad=True)
    taken = *torch.tensor(decisions[:, 0, :2]).T, torch.tensor((outputs + noise)[:, 0, 5:])
    logs = sum(each.log_prob(own) for each, own in zip(policy(old), taken, strict=True))
    surrogate = -(torch.tensor(advantages[:, 0]) * (logs - logs.detach()).exp()).sum()
    (ours,) = torch.autograd.grad(objective.losses(old, rows).sum(), old)
    np.testing.assert_allclose(ours, torch.autograd.grad(surrogate, old)[0], rtol=1e-4, atol=1e-5)

    moved = (old + torch.tensor(rng.normal(0, 0.2, (6, 7))).float()).detach()
    pairs = zip(policy(old.detach()), policy(moved), strict=True)
    divergence = sum(torch.distributions.kl_divergence(*pair) for pair in pairs)
    np.testing.assert_allclose(objective.divergence(moved, rows), divergence, rtol=1e-4)


def test_running_moments_are_those_of_all_samples():
    samples, moments = (
        np.random.default_rng(0).normal([1e6, 0], [1, 30], (500, 2)),
        Moments(np.ones(2)),
    )
    for part in np.split(samples, [7, 200]):
        moments.add(part)
    np.testing.assert_allclose(moments.scaling, (samples.mean(axis=0), 1 / samples.std(axis=0)))


@pytest.mark.parametrize("size", [1e-6, 1e6])
def test_the_unit_of_reward_does_not_matter(size):
    def scaled():
        return gym.wrappers.TransformReward(gym.make("Sign-v0"), lambda reward: reward * size)

    method = short(steps=4000, rollout=256, gamma=0.5, learning_rate=5e-3)
    assert sw.train(scaled, method, **QUIET).score > 0.9 * size


@pytest.mark.parametrize(
    ("task", "method", "options", "message"),
    [
        ("wine", {}, {}, "is a table"),
        ("CartPole-v1", {"recurrent": True}, {}, "set carry_state"),
        ("CartPole-v1", {}, {"encoder": "intervals"}, "takes the encoder direct"),
        ("Pendulum-v1", {}, {"decoder": "greedy"}, "cannot give continuous actions"),
    ],
)
def test_what_does_not_fit_is_named(task, method, options, message):
    with pytest.raises(sw.SpikewrightError, match=message):
        sw.train(task, sw.PPO(**method), **options)


def test_an_evolved_agent_is_pointed_to_imitation(pole_run):
    with pytest.raises(sw.SpikewrightError, match=r"evolved network.*--teacher"):
        sw.train("CartPole-v1", "ppo", init=pole_run)


def test_it_trains_in_mujoco():
    run = sw.train("InvertedPendulum-v5", short(steps=30_000, test_episodes=2), **QUIET)
    assert run.score > 900  # Of 1,000.
