"""How far a run has come, by its steps or by the clock, and all that follows from that."""

from spikewright.training.methods.dqn.settings import WARM_UP_PARTS, DQNSettings


class Schedule:
    def __init__(self, settings: DQNSettings) -> None:
        self._settings = settings
        self.steps = 0
        self.warm_up = settings.warm_up
        """The clock may cut it short, and a larger budget does not bring it back."""
        self._by_clock = 0.0
        self._inherited: float | None = None

    def pace(self, share: float) -> None:
        settings = self._settings
        self._by_clock = min(share, 1.0) * settings.steps
        if self.steps and share >= max(1 / WARM_UP_PARTS, self.warm_up / settings.steps):
            self.warm_up = min(self.warm_up, self.steps)

    def inherit(self, advantage: float) -> None:
        """A trained agent is past its exploration, and has had this much advantage learning."""
        self._inherited = min(advantage, self._settings.advantage_learning)

    @property
    def is_inherited(self) -> bool:
        return self._inherited is not None

    @property
    def updates(self) -> int:
        """How many are due by now."""
        return max(0, (self.steps - self.warm_up) // self._settings.update_every)

    @property
    def is_early(self) -> bool:
        """Whether there is still time for a bold search."""
        return not self.is_inherited and 2 * self._position < self._settings.steps

    @property
    def epsilon(self) -> float:
        settings = self._settings
        if self.is_inherited:
            return settings.final_epsilon
        if not self.updates:
            return 1.0
        fallen = min(1.0, self._position / max(1.0, settings.exploration * settings.steps))
        return 1 - fallen * (1 - settings.final_epsilon)

    @property
    def learning_rate(self) -> float:
        settings = self._settings
        return settings.learning_rate * (1 - self._share * (1 - settings.final_learning_rate))

    @property
    def advantage(self) -> float:
        """Advantage learning's strength. It steadies a good policy, but locks in a first guess."""
        rising = self._settings.advantage_learning * min(1.0, 2 * self._share)
        return max(rising, self._inherited or 0.0)

    @property
    def _position(self) -> float:
        """In steps."""
        return min(max(self.steps, self._by_clock), self._settings.steps)

    @property
    def _share(self) -> float:
        return self._position / self._settings.steps
