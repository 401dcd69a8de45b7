# The public names. Each is imported on first use.

from .agents.agent import Agent as Agent
from .agents.agent import load as load
from .agents.diagnostics.diagnosis import diagnose as diagnose
from .agents.evaluation import evaluate as evaluate
from .agents.evaluation import inspect as inspect
from .agents.export.formats import export as export
from .agents.prediction import predict as predict
from .agents.pruning import prune as prune
from .core.errors import SpikewrightError as SpikewrightError
from .engine.network import Network as Network
from .model.decoders import FirstSpike as FirstSpike
from .model.decoders import Greedy as Greedy
from .model.decoders import Rate as Rate
from .model.decoders import Voting as Voting
from .model.encoders import Bernoulli as Bernoulli
from .model.encoders import Direct as Direct
from .model.encoders import Intervals as Intervals
from .model.encoders import Poisson as Poisson
from .model.encoders import SignedPair as SignedPair
from .model.encoders import SingleSpike as SingleSpike
from .model.encoders import Temporal as Temporal
from .model.neurons import LIF as LIF
from .model.neurons import Asymmetric as Asymmetric
from .model.neurons import CubaLIF as CubaLIF
from .model.neurons import Izhikevich as Izhikevich
from .model.neurons import Neuron as Neuron
from .model.neurons import ReLU as ReLU
from .model.neurons import Ternary as Ternary
from .model.schema import Table as Table
from .studies.commands import Study as Study
from .studies.commands import compare as compare
from .studies.commands import tune as tune
from .studies.reports.page import report as report
from .studies.reports.video import watch as watch
from .studies.reproduction.reproduce import reproduce as reproduce
from .training.experiment import Experiment as Experiment
from .training.methods import DQN as DQN
from .training.methods import NEAT as NEAT
from .training.run.folder import Run as Run
from .training.train import resume as resume
from .training.train import train as train

__version__: str
