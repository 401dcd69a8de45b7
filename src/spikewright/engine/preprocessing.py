"""From an observation to one frame of a network's input, in training and in play alike."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.engine.compiler import Kernel
from spikewright.model.design import Design
from spikewright.model.parts import spelt
from spikewright.model.pictures import TILE, Frames, Picture
from spikewright.model.scaling import FEATURE_LIMIT, Scaling
from spikewright.model.spaces import Observations, not_a_number

_LUMINANCE = np.array([[0.299, 0.587, 0.114]], np.float32)


class Features:
    """Scaled features, as float32."""

    def __init__(self, observations: Observations, scaling: Scaling, batch: int | None) -> None:
        self._features = features = np.zeros((batch or 1, observations.size))
        frames, rows = np.zeros(features.shape, np.float32), slice(None) if batch else 0
        self._write, self._frame = observations.writer(features[rows]), frames[rows]
        self._scale = _scale.bind(None, features, *(np.array(part) for part in scaling), frames)

    def read(self, observation: Any) -> NDArray[Any]:
        """The frame, or one for each of a batch. It lasts until the next call."""
        self._write(observation)
        if (spoilt := self._scale()) >= 0:
            raise not_a_number(spoilt, self._features)
        return self._frame


class Camera:
    """An observation's image as [channel, row, column], in bytes."""

    def __init__(self, picture: Picture, frames: Frames, batch: int | None) -> None:
        _, height, width, channels = picture.layout
        shape = frames.shape(picture.model_copy(update={"beside": ()}))
        self._picture, self._batch = picture, (batch,) if batch else ()
        self._frame = np.zeros((*self._batch, *shape), np.uint8)
        self._layout = picture.layout
        self._tables = (
            *areas(height, shape[1]),
            *areas(width, shape[2]),
            mixing_of(picture, frames),
            np.zeros(width * channels, np.float32),
            np.zeros(channels, np.float32),
        )

    def read(self, observation: Any) -> NDArray[Any]:
        pixels, shape = self._pixels(observation), (*self._batch, *self._picture.shape)
        if pixels.shape != shape or pixels.dtype.kind not in "biuf":
            raise SpikewrightError(
                "the observation does not fit the observation space: expected an image of shape "
                f"{shape}, got {pixels.dtype} of shape {pixels.shape}"
            )
        if pixels.dtype.kind == "f" and np.isnan(pixels).any():
            rows = pixels.reshape(math.prod(self._batch), -1)
            raise not_a_number(int(np.isnan(rows).any(axis=0).argmax()), rows)
        floor, peak = self._picture.floor, self._picture.peak
        # In other units, a depth may be infinite, and the detail may lie far from zero.
        if floor or (pixels.dtype not in (np.uint8, np.bool_)):
            pixels = np.clip(pixels, floor, peak, dtype=np.result_type(pixels, np.float32)) - floor
        kind = np.uint8 if pixels.dtype in (np.uint8, np.bool_) else np.float32
        _, height, width, channels = self._layout
        planes = np.ascontiguousarray(pixels, kind).reshape(-1, height, width * channels)
        _shrink(planes, *self._tables, self._frame.reshape(-1, *self._frame.shape[-2:]))
        return self._frame

    def _pixels(self, observation: Any) -> NDArray[Any]:
        try:
            if self._batch and self._picture.path and type(observation) is list:
                return np.array([self._picture.within(each) for each in observation])
            return self._picture.within(observation)
        except (LookupError, TypeError, ValueError):
            raise SpikewrightError(
                "the observation does not fit the observation space: "
                f"observation{spelt(self._picture.path)} is not an image"
            ) from None


class CameraAndFeatures:
    """The image's planes, and then planes that are tiled with the features beside it.

    Every filter sees the features wherever it looks, so no layer needs a second input.
    """

    def __init__(
        self, picture: Picture, others: Observations, frames: Frames, batch: int | None
    ) -> None:
        shape, rows = frames.shape(picture), slice(None) if batch else 0
        self._camera = Camera(picture, frames, batch)
        self._frames = np.zeros((batch or 1, *shape), np.uint8)
        self._features = np.zeros((batch or 1, others.size))
        self._write, self._frame = others.writer(self._features[rows]), self._frames[rows]
        self._low, self._high = np.transpose(picture.beside)
        y, x = np.indices(shape[1:]) % TILE
        self._shown = picture.tiles[:, y, x]

    def read(self, observation: Any) -> NDArray[Any]:
        planes = len(self._shown)
        self._frames[:, :-planes] = self._camera.read(observation)
        self._write(observation)
        if (is_spoilt := np.isnan(self._features).any(axis=0)).any():
            raise SpikewrightError(
                f"feature {is_spoilt.argmax()} beside the image is NaN; "
                "make the environment return numbers"
            )
        shares = (self._features.clip(self._low, self._high) - self._low) / (self._high - self._low)
        self._frames[:, -planes:] = (shares * 255 + 0.5).astype(np.uint8).take(self._shown, axis=1)
        return self._frame


def camera_for(design: Design, batch: int | None = None) -> Camera | CameraAndFeatures:
    assert design.picture is not None
    if others := design.observations.others:
        return CameraAndFeatures(design.picture, others, design.frames, batch)
    return Camera(design.picture, design.frames, batch)


def preprocessing(
    design: Design, scaling: Scaling, batch: int | None = None
) -> Features | Camera | CameraAndFeatures:
    if design.picture:
        return camera_for(design, batch)
    return Features(design.observations, scaling, batch)


def mixing_of(picture: Picture, frames: Frames) -> NDArray[np.float32]:
    """[new channel, old channel], for pixels less the floor. It brings the brightest to 255."""
    mixing = _LUMINANCE if frames.merges(picture) else np.eye(picture.layout[3], dtype=np.float32)
    return mixing * np.float32(255 / (picture.peak - picture.floor))


def areas(source: int, target: int) -> tuple[NDArray[np.uint32], NDArray[np.float32]]:
    """For each new pixel along one side, the old ones that it covers and the share of each."""
    start = np.arange(target)[:, None] * source  # In units of 1 / target of an old pixel.
    old = start // target + np.arange(math.ceil(source / target) + 1)
    overlap = np.minimum(start + source, (old + 1) * target) - np.maximum(start, old * target)
    used = (overlap > 0).any(axis=0)
    shares = overlap[:, used].clip(0) / source
    return old[:, used].clip(max=source - 1).astype(np.uint32, "C"), shares.astype(np.float32, "C")


@Kernel
def _scale(features: Any, center: Any, gain: Any, frames: Any) -> int:
    for row in range(len(features)):
        for feature in range(len(center)):
            if math.isnan(features[row, feature]):
                return feature
            scaled = (features[row, feature] - center[feature]) * gain[feature]
            frames[row, feature] = min(max(scaled, -FEATURE_LIMIT), FEATURE_LIMIT)
    return -1


@Kernel
def _shrink(
    planes: Any,
    rows: Any,
    row_shares: Any,
    columns: Any,
    column_shares: Any,
    mixing: Any,
    line: Any,
    pixel: Any,
    frame: Any,
) -> None:
    outputs, channels = mixing.shape
    for plane in range(len(planes)):
        for y in range(len(rows)):
            line[:] = 0
            for entry in range(rows.shape[1]):
                source, share = planes[plane, rows[y, entry]], row_shares[y, entry]
                for place in range(len(line)):
                    line[place] += share * np.float32(source[place])
            for x in range(len(columns)):
                for channel in range(channels):
                    total = np.float32(0)
                    for entry in range(columns.shape[1]):
                        total += (
                            column_shares[x, entry] * line[columns[x, entry] * channels + channel]
                        )
                    pixel[channel] = total
                for output in range(outputs):
                    level = np.float32(0.5)
                    for channel in range(channels):
                        level += mixing[output, channel] * pixel[channel]
                    frame[plane * outputs + output, y, x] = min(max(level, 0), 255)
