"""A video of an agent playing, beside its spikes."""

import dataclasses
import os
import warnings
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from pydantic import Field

from spikewright.agents.activity import environment_of
from spikewright.agents.agent import Agent, AgentLike, loaded
from spikewright.agents.diagnostics.decisions import Decision
from spikewright.core import storage
from spikewright.core.errors import SpikewrightError, import_extra
from spikewright.core.seeds import Seed, episode_seeds
from spikewright.core.settings import Settings
from spikewright.engine.dispatch import controller_for
from spikewright.tasks.environment import EnvironmentTask
from spikewright.tasks.episodes import play_episode
from spikewright.tasks.source import Factory, named_source

_PALETTE = "split[a][b];[a]palettegen=64:stats_mode=diff[p];[b][p]paletteuse=dither=none"
_CODECS: dict[str, dict[str, Any]] = {
    "mp4": {"output_params": ["-preset", "veryfast", "-crf", "20"]},
    "webm": {"codec": "libvpx-vp9", "output_params": ["-deadline", "realtime", "-crf", "30"]},
    "gif": {"codec": "gif", "pix_fmt_out": "pal8", "output_params": ["-vf", _PALETTE]},
}


class VideoOptions(Settings):
    seed: Seed
    steps: int = Field(ge=1)
    fps: int | None = Field(None, ge=1, le=50)


@dataclasses.dataclass(frozen=True)
class Video:
    path: Path
    score: float
    steps: int

    def summary(self) -> dict[str, Any]:
        return {"score": self.score, "steps": self.steps, "video": str(self.path)}


def watch(
    agent: AgentLike,
    out: str | os.PathLike[str] = "play.mp4",
    *,
    seed: int = 0,
    steps: int = 1000,
    fps: int | None = None,
    env: str | Factory | None = None,
) -> Video:
    """Film the first test episode of `seed`, for at most `steps` decisions, as MP4, WebM or GIF."""
    chosen = VideoOptions(seed=seed, steps=steps, fps=fps)
    agent, file = loaded(agent), storage.user_path(out)
    if (kind := file.suffix.lower()[1:]) not in _CODECS:
        raise SpikewrightError(f"cannot write {file.name} as video; end it in .mp4, .webm or .gif")
    if agent.design.observations.table:
        raise SpikewrightError("a classifier plays no episodes; `report` shows its spikes")
    ffmpeg = import_extra("imageio_ffmpeg", "video")
    import_extra("PIL", "video")
    from spikewright.studies.reports.frames import SIZE, FrameRenderer

    controller = controller_for(agent.population, record=True)
    renderer = FrameRenderer(agent.design)
    (episode,) = episode_seeds(chosen.seed, "test", 1).tolist()
    file.parent.mkdir(parents=True, exist_ok=True)
    with _rendering(agent, env) as task, storage.drafting(file) as draft:
        rate = chosen.fps or min(task.env.metadata.get("render_fps") or 25, 50)
        options = {"fps": rate, "quality": None, "macro_block_size": 2, **_CODECS[kind]}
        options["output_params"] = [*options["output_params"], "-f", kind]
        with closing(ffmpeg.write_frames(str(draft.absolute()), SIZE, **options)) as writer:
            writer.send(None)

            def act(observation: Any, mask: Any = None) -> Any:
                record = controller.record([observation], [mask])
                action = record.actions[0]
                scene = task.env.render() if task.env.render_mode == "rgb_array" else None
                spikes = Decision.of(agent.network, record).groups
                writer.send(renderer.frame(scene, observation, spikes, action))
                return action

            controller.reset(episode)
            limit = min(chosen.steps, task.limit)
            score, length = play_episode(task.env, act, episode, limit, agent.design.actions.masked)
        if not draft.exists() or not draft.stat().st_size:
            raise SpikewrightError(f"ffmpeg could not write {file}; check the folder and the disk")
    return Video(file.absolute(), score, length)


def _rendering(agent: Agent, env: str | Factory | None) -> EnvironmentTask:
    """The environment, drawing into arrays if it can."""
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # Or pygame looks for a display.
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    source = named_source(env, agent.source) if isinstance(env, str) else agent.source
    drawing = source.with_arguments({"render_mode": "rgb_array"})
    factory = None if isinstance(env, str) else env
    with suppress(SpikewrightError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Gymnasium's, about a mode that the environment lacks.
        return environment_of(dataclasses.replace(agent, source=drawing), factory, 1)
    return environment_of(agent, env, 1)
