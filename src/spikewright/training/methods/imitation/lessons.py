"""What the teacher would have done, wherever the student has been."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from spikewright.agents.agent import Agent
from spikewright.engine.dispatch import controller_for
from spikewright.engine.preprocessing import preprocessing
from spikewright.model.design import Design
from spikewright.training.methods.imitation.teacher import Teacher


class Lessons(NamedTuple):
    """Each has a row for each decision. Those of an episode follow each other."""

    frames: NDArray[Any]
    decisions: NDArray[np.float64]
    legal: NDArray[np.bool_]
    """With no columns, unless the task has masks."""
    ages: NDArray[np.int64]
    """How many decisions of its episode came before."""

    @classmethod
    def none(cls, design: Design) -> Self:
        actions = design.actions
        return cls(
            np.zeros((0, *design.frame_shape), design.frame_type),
            np.zeros((0, actions.size)),
            np.zeros((0, sum(actions.counts) * actions.masked), bool),
            np.zeros(0, np.int64),
        )

    def followed_by(self, later: "Lessons", limit: int) -> "Lessons":
        return Lessons(*(np.concatenate(pair)[-limit:] for pair in zip(self, later, strict=True)))

    def inputs(self, rows: NDArray[np.intp], design: Design) -> NDArray[Any]:
        """The stack of frames at each of these rows."""
        back = np.minimum(np.arange(design.frames.stack)[::-1], self._past(rows)[..., None])
        return self.frames[rows[..., None] - back].reshape(*rows.shape, *design.input_shape)

    def stretches(
        self, count: int, length: int, rng: np.random.Generator
    ) -> tuple[NDArray[np.intp], NDArray[np.bool_], NDArray[np.bool_]]:
        """Random rows[sample, case], which are in their episode, and which of those are judged.

        Neurons start a stretch from rest, so in mid-episode they first get some time to settle.
        """
        settling = length // 4
        samples = np.arange(settling + length)[:, None]
        drawn = rng.integers(len(self.ages), size=count)
        back = settling + rng.integers(length, size=count)
        firsts = drawn - np.minimum(back, self._past(drawn))
        rows = np.minimum(firsts + samples, len(self.ages) - 1)
        present = self.ages[rows] - self.ages[firsts] == samples
        is_start = self._past(firsts) == 0
        return rows, present, present & (is_start | (samples >= settling))

    def _past(self, rows: NDArray[np.intp]) -> NDArray[np.intp]:
        """How many rows of its episode stand before each."""
        return np.minimum(self.ages[rows], rows)


class Lesson:
    """A player that hands each decision to the teacher or the student, and notes the teacher's."""

    def __init__(
        self, student: Agent, teacher: Teacher, guided: float, rng: np.random.Generator
    ) -> None:
        self._design, self._teacher, self._guided, self._rng = student.design, teacher, guided, rng
        self._student = controller_for(student.population)
        self._read_frame = preprocessing(student.design, student.scaling).read
        self._rows: list[tuple[Any, ...]] = []
        self._age = 0

    def __len__(self) -> int:
        return len(self._rows)

    def reset(self, seed: int) -> None:
        self._student.reset(seed)
        self._teacher.reset(seed)
        self._age = 0

    def act(self, observation: Any, mask: Any = None) -> Any:
        actions = self._design.actions
        frame = self._read_frame(observation).copy()
        own = self._student.act(observation, mask)
        decision = self._teacher.decide(observation, mask)
        self._rows.append((frame, decision, () if mask is None else actions.legal(mask), self._age))
        self._age += 1
        is_guided = self._guided and self._rng.random() < self._guided
        return actions.reader(decision)() if is_guided else own

    def lessons(self) -> Lessons:
        columns = zip(zip(*self._rows, strict=True), Lessons.none(self._design), strict=True)
        return Lessons(*(np.array(values, like.dtype) for values, like in columns))
