# The public names. Each is imported on first use.

from .agent import Agent as Agent
from .agent import load as load
from .decoders import FirstSpike as FirstSpike
from .decoders import Greedy as Greedy
from .decoders import Rate as Rate
from .decoders import Voting as Voting
from .diagnostics import diagnose as diagnose
from .encoders import Bernoulli as Bernoulli
from .encoders import Direct as Direct
from .encoders import Intervals as Intervals
from .encoders import Poisson as Poisson
from .encoders import SignedPair as SignedPair
from .encoders import SingleSpike as SingleSpike
from .encoders import Temporal as Temporal
from .errors import SpikewrightError as SpikewrightError
from .evaluation import evaluate as evaluate
from .evaluation import inspect as inspect
from .experiment import Experiment as Experiment
from .exporting import export as export
from .methods import DQN as DQN
from .methods import NEAT as NEAT
from .network import Network as Network
from .neurons import LIF as LIF
from .neurons import Asymmetric as Asymmetric
from .neurons import CubaLIF as CubaLIF
from .neurons import Izhikevich as Izhikevich
from .neurons import Neuron as Neuron
from .neurons import ReLU as ReLU
from .neurons import Ternary as Ternary
from .prediction import predict as predict
from .pruning import prune as prune
from .reports.page import report as report
from .reports.video import watch as watch
from .reproduction import reproduce as reproduce
from .run import Run as Run
from .schema import Table as Table
from .study import Study as Study
from .study import compare as compare
from .study import tune as tune
from .training import resume as resume
from .training import train as train

__version__: str
