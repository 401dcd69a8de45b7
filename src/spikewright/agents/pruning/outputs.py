"""Fitting a cut agent's outputs to the original's, so that the errors of cuts do not add up."""

from dataclasses import replace

import numpy as np

from spikewright.agents.activity import records
from spikewright.agents.agent import Agent
from spikewright.agents.layer_inputs import Matrix, layer_inputs, matrix_of, refitted, with_matrix
from spikewright.engine.network import Network
from spikewright.model.decoders import Rate
from spikewright.model.layers import Readout
from spikewright.tasks.task import Watched

_FULL_RATES = 1e-6, 2


class Outputs:
    def __init__(self, original: Agent, watched: Watched) -> None:
        self._watched = watched
        decoder, last = original.design.decoder, original.network.layers[-1]
        if isinstance(last, Readout):
            self._wanted = layer_inputs(original, watched)[-1] @ matrix_of(last).T
        elif isinstance(decoder, Rate):
            self._wanted = self._leads(original) / decoder.full_rate

    def restored(self, agent: Agent, before: Agent) -> Agent:
        """`before` is the agent from which it was cut."""
        design, (*layers, last) = agent.design, agent.network.layers
        if isinstance(last, Readout):
            inputs = layer_inputs(agent, self._watched)[-1]
            last = with_matrix(last, refitted(inputs, matrix_of(last), self._wanted))
            return replace(agent, network=Network([*layers, last]))
        if isinstance(design.decoder, Rate) and design.window < before.design.window:
            # Neurons take some steps to start firing, so a shorter window sees lower rates.
            leads = self._leads(agent)
            if (agreement := float(np.vdot(leads, self._wanted))) > 0:
                full_rate = np.clip(agreement / np.vdot(self._wanted, self._wanted), *_FULL_RATES)
                decoder = design.decoder.model_copy(update={"full_rate": float(full_rate)})
                return replace(agent, design=design.model_copy(update={"decoder": decoder}))
        return agent

    def _leads(self, agent: Agent) -> Matrix:
        """[decision, number]: the rate of its "up" neurons, less that of its "down" neurons."""
        design, outputs = agent.design, agent.network.layers[-1].groups["outputs"]
        spikes = (each.layers[-1].spikes.mean(axis=1) for each in records(agent, self._watched))
        rates = np.concatenate([each.reshape(len(each), -1)[:, outputs] for each in spikes])
        of_numbers = rates[:, sum(design.actions.counts) * design.group :].astype(float)
        down, up = of_numbers.reshape(len(rates), -1, 2, design.group).mean(axis=3).T
        return np.asarray(up - down).T
