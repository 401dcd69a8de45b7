"""A new neuron, trained by both methods, saved, exported and compared.

Run `pip install ".[dqn,report]"`, and then `python examples/adaptive_neuron.py`.
"""

import spikewright as sw


class AdaptiveLIF(sw.Neuron):
    """Each spike raises the threshold for a while."""

    name = "adaptive-lif"

    beta: float = 0.9
    jump: float = 0.5

    def rest(self):
        return (0.0, 0.0)  # The membrane potential comes first.

    @staticmethod
    def step(state, current, params, fire):
        v, fatigue = state
        v = params.beta * v + current
        spike = fire(v, 1 + fatigue)
        return (v * (1 - spike), 0.8 * fatigue + params.jump * spike), spike


if __name__ == "__main__":  # `--import adaptive_neuron` then gives the command line the neuron.
    for method in (sw.NEAT(generations=50), sw.DQN(steps=30_000)):
        run = sw.train("CartPole-v1", method, neuron=AdaptiveLIF(), out=f"runs/{method.name}")
        run.agent.save(file := f"runs/{method.name}.safetensors")
        sw.export(file, f"runs/{method.name}-c")
        print(f"{method.name}: {sw.evaluate(file).score:.1f}")

    neurons = {"neuron": ["lif", AdaptiveLIF()]}
    study = sw.compare("Acrobot-v1", sw.NEAT(generations=50), vary=neurons, seeds=6, out="runs/vs")
    print(study.summary()["tests"], sw.report(study).summary())
