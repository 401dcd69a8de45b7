"""The frames of a video: the scene on the left, and spikes that scroll past on the right."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, ImageOps

from spikewright.agents.episode import image_of
from spikewright.model.design import Design

SIZE = 880, 360
_MARGIN, _SCENE, _HEADING = 12, (440, 312), 20
_RASTER_WIDTH = SIZE[0] - _SCENE[0] - 3 * _MARGIN
_INK, _PAPER = (51, 51, 51), (255, 255, 255)
_SPIKES = np.array([(243, 245, 247), (0, 114, 178), (213, 94, 0)], np.uint8)  # 0, +1 and -1.
_SHOWN_STEPS, _ROWS = 202, 64
_SHARP, _SMOOTH = Image.Resampling.NEAREST, Image.Resampling.BILINEAR


class FrameRenderer:
    def __init__(self, design: Design) -> None:
        self._design, self._decisions = design, 0
        self._history: dict[str, NDArray[np.int8]] = {}
        self._features = np.zeros(design.observations.size)
        self._peaks = np.zeros_like(self._features)
        self._write = design.observations.writer(self._features)
        self._font = ImageFont.load_default(14)

    def frame(
        self, scene: Any, observation: Any, spikes: dict[str, NDArray[Any]], action: Any
    ) -> bytes:
        """With no `scene`, the observation stands in for it."""
        page = Image.new("RGB", SIZE, _PAPER)
        write = partial(ImageDraw.Draw(page).text, fill=_INK, font=self._font)
        self._decisions += 1
        picture = _fitted(self._pixels(observation) if scene is None else scene)
        spare = _SCENE[0] - picture.width, _SCENE[1] - picture.height
        page.paste(picture, (_MARGIN + spare[0] // 2, _MARGIN + _HEADING + spare[1] // 2))
        actions = self._design.actions
        entries = actions.decision_of(action) if actions.parts else np.asarray(action)
        chosen = np.array2string(entries, precision=2, threshold=6)
        write((_MARGIN, _MARGIN - 2), f"Decision {self._decisions:,}    action {chosen}")

        shares = {name: min(each.shape[1], _ROWS) ** 0.5 for name, each in spikes.items()}
        room = SIZE[1] - 2 * _MARGIN - (_HEADING + 4) * len(spikes)
        left, top = _SCENE[0] + 2 * _MARGIN, _MARGIN
        for name, own in spikes.items():
            height = max(1, int(room * shares[name] / sum(shares.values())))
            write((left, top - 2), f"{name.capitalize()}: {own.shape[1]:,} neurons")
            strip = Image.fromarray(_SPIKES[self._scrolled(name, own, height)])
            page.paste(strip.resize((_RASTER_WIDTH, height), _SHARP), (left, top + _HEADING))
            top += _HEADING + height + 4
        return page.tobytes()

    def _scrolled(self, name: str, spikes: NDArray[Any], height: int) -> NDArray[np.int8]:
        """[neuron, step], of evenly spaced neurons if there are many."""
        new = np.sign(spikes[:, :: -(-spikes.shape[1] // min(_ROWS, height))]).astype(np.int8).T
        old = self._history.get(name, np.zeros((len(new), _SHOWN_STEPS), np.int8))
        self._history[name] = np.hstack([old, new])[:, -_SHOWN_STEPS:]
        return self._history[name]

    def _pixels(self, observation: Any) -> NDArray[Any]:
        if picture := self._design.observations.picture:
            return image_of(picture, observation)
        # A bar for each feature, scaled to the largest that it has been.
        self._write(observation)
        values = np.nan_to_num(self._features)
        self._peaks = np.maximum(self._peaks, np.abs(values))
        reach = values[:_ROWS, None] / self._peaks[:_ROWS, None].clip(1e-30)
        ruler = np.linspace(-1, 1, _SCENE[0])
        bars = np.where((np.abs(ruler) <= np.abs(reach)) & (ruler * reach > 0), np.sign(reach), 0)
        thickness = _SCENE[1] // len(bars)
        rows = np.repeat(bars, thickness, axis=0)
        rows[np.arange(len(rows)) % thickness >= 0.7 * thickness] = 0  # The gaps between bars.
        return np.asarray(_SPIKES[rows.astype(np.int8)])


def _fitted(scene: Any) -> Image.Image:
    pixels = np.asarray(scene)
    if pixels.dtype != np.uint8:
        pixels = (pixels * (255 if pixels.max() <= 1 else 1)).clip(0, 255).astype(np.uint8)
    image = Image.fromarray(pixels).convert("RGB")
    is_small = image.width < _SCENE[0] and image.height < _SCENE[1]
    return ImageOps.contain(image, _SCENE, _SHARP if is_small else _SMOOTH)
