import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import chips
from support.paths import ROOT
from support.recordings import takes
from support.tables import frame, houses

import spikewright as sw
from spikewright.training.methods.backprop.settings import _RECORDINGS
from spikewright.training.methods.dqn.settings import _KINDS


def blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.mark.parametrize(
    "kind",
    [
        sw.NEAT,
        sw.PPO,
        sw.Imitation,
        sw.DQN,
        sw.Backprop,
        sw.Greedy,
        sw.SignedPair,
        sw.Intervals,
        sw.SingleSpike,
        sw.Temporal,
        sw.Table,
        sw.Voting,
        sw.Rate,
        sw.Asymmetric,
        sw.Adaptive,
        sw.CubaLIF,
        sw.Izhikevich,
    ],
)
def test_the_reference_gives_every_setting_its_true_default(kind):
    reference = (ROOT / "docs" / "settings.md").read_text(encoding="utf-8")
    (reference, *_) = (each for each in reference.split("\n## ") if f"`sw.{kind.__name__}`" in each)
    for name, field in kind.model_fields.items():
        if name == "calibration":  # Training finds it.
            continue
        default = json.dumps(field.default).strip('"')
        row = f"| `{name}` | {'' if field.default is None else f'`{default}`'} |"
        assert row in reference or f"`{name}={default}`" in reference


def test_the_guides_examples_run_as_one_script(command):
    script = re.sub(
        r"generations=\d+", "generations=3", "\n".join(blocks("docs/training.md", "python"))
    )
    Path("guide.py").write_text(script)
    command.python("guide.py")
    assert len(list(Path("runs").iterdir())) == 3


def test_the_reference_gives_the_defaults_for_images():
    reference = (ROOT / "docs" / "settings.md").read_text(encoding="utf-8").split("sw.DQN")[1]
    for name in sw.DQN.model_fields:
        cells = re.search(rf"^\| `{name}` \|.*?\|(.*?)\|(.*?)\|", reference, re.MULTILINE).groups()
        given = [json.loads(cell.strip("` ") or "null") for cell in cells]
        assert given == [_KINDS[kind].get(name) for kind in ("grid", "screen")]


def test_the_q_learning_examples_run(command):
    script = "\n".join(blocks("docs/q-learning.md", "python"))
    brief = "steps=40, validation_episodes=1, test_episodes=1), env_kwargs={'max_episode_steps': 9}"
    Path("guide.py").write_text(script.replace("steps=1_000_000)", brief))
    command.python("guide.py")


def test_the_control_examples_run():
    script = "\n".join(blocks("docs/control.md", "python"))
    brief = "steps=600, validation_episodes=2, test_episodes=2"
    exec(re.sub(r"steps=[\d_]+", brief, script), names := {})
    assert names["run"].summary()["teacher_score"] > 290


def test_the_agent_examples_run():
    script = "\n".join(blocks("docs/agents.md", "python"))
    exec(script.replace("generations=20", "generations=2"), names := {})
    assert sw.inspect(names["mixed"]).synapses == names["agent"].network.synapses + 2


def test_the_backprop_page_gives_true_defaults_and_its_example_runs():
    reference = (ROOT / "docs" / "settings.md").read_text(encoding="utf-8").split("sw.Backprop")[1]
    for name in sw.Backprop.model_fields:
        cell = re.search(rf"^\| `{name}` \|.*?\|(.*?)\|", reference, re.MULTILINE)[1]
        assert json.loads(cell.strip("` ") or "null") == _RECORDINGS.get(name)
    exec("\n".join(blocks("docs/backprop.md", "python")), names := {})
    assert names["run"].score > 0.85


def test_the_table_examples_run():
    frame().rename(columns={"kind": "species"}).assign(site="a").to_csv("plants.csv", index=False)
    exec("\n".join(blocks("docs/tables.md", "python")), {})
    assert Path("wine.safetensors").exists()


def write_takes():
    names = {"who": "person", "nth": "take", "kind": "gesture"}
    takes().drop(columns="clip").rename(columns=names).assign(z=1).to_csv("takes.csv", index=False)


def test_the_recordings_examples_run():
    write_takes()
    exec(
        re.sub(r"epochs=\d+", "epochs=1", "\n".join(blocks("docs/recordings.md", "python"))),
        names := {},
    )
    assert names["action"] in (0, 1)


def test_the_study_and_report_examples_run():
    script = "\n".join(
        blocks("docs/studies.md", "python")[:1] + blocks("docs/reports.md", "python")
    )
    script = script.replace('"CartPole-v1"', '"toys:Sign-v0"').replace("out=", "workers=1, out=")
    exec(re.sub(r"(generations|trials|seeds)=\d+", r"\1=1", script), {})
    assert Path("scores.pdf").exists()


def test_the_export_guide_runs(command):
    Path("guide.py").write_text(
        blocks("docs/export.md", "python")[0]
        .replace("=150", "=10")
        .replace("True,", "True, episodes=5,")
    )
    command.python("guide.py")
    loop = (
        "#include <stdint.h>\nint32_t read_input(int), drive(int);\n"
        + blocks("docs/export.md", "c")[0]
    )
    Path("firmware/loop.c").write_text(loop)
    chips.run("gcc", *chips.STRICT, "-c", "firmware/loop.c")


def test_the_firmware_and_nir_examples_run(capsys):
    exec(blocks("docs/firmware.md", "python")[0], {})
    exec(blocks("docs/nir.md", "python")[0], {})
    assert capsys.readouterr().out == blocks("docs/nir.md", "text")[0]


def test_the_readmes_python_runs():
    script = blocks("README.md", "python")[0].replace("neuron=", "{'generations': 2}, neuron=")
    exec(script, names := {})
    assert names["action"] in (0, 1)


def reduced(words):
    """The same command on a small budget, and on this machine."""
    if "--cluster" in words:
        words[words.index("--cluster") : words.index("--cluster") + 2] = ["--dry-run"]
    is_deep = any(re.search("dqn|ALE/|MinAtar/", word) for word in words)
    budget = (
        ["steps=24", "env.max_episode_steps=9"] if is_deep else ["generations=1", "population=8"]
    )
    budget = ["steps=64"] if {"ppo", "--teacher"} & set(words) else budget
    budget = ["epochs=1"] if {"--recording", "houses.csv", "backprop"} & set(words) else budget
    settings = [f"--set={each}" for each in (*budget, "validation_episodes=2", "test_episodes=2")]
    return words + {
        "train": settings,
        "tune": [*settings, "--trials=2", "--workers=1"],
        "compare": [*settings, "--seeds=1", "--workers=1"],
        "reproduce": [*settings, "--seeds=1", "--workers=1"],
        "evaluate": ["--episodes=2"],
        "prune": ["--episodes=32"],
        "watch": ["--steps=2"],
    }.get(words[0], [])


def test_every_command_in_the_docs_runs(cli, pole_run):
    shutil.copytree(pole_run, "runs/pole")
    shutil.copytree(ROOT / "tests" / "data" / "0.1.0" / "dqn", "runs/breakout")
    plants = frame().rename(columns={"kind": "species"}).assign(site="a")
    plants.to_excel("plants.xlsx", index=False)
    plants.to_csv("labelled.csv", index=False)
    plants.to_csv("new.csv", index_label="id")
    houses().to_csv("houses.csv", index=False)
    write_takes()
    shutil.copy(ROOT / "tests" / "data" / "nir" / "recurrent" / "graph.nir", ".")
    np.save("inputs.npy", np.eye(8).repeat(4, axis=0))
    pages = ["README.md", *sorted(ROOT.glob("docs/*.md"))]
    script = "".join(block for page in pages for block in blocks(page, "sh"))
    lines = re.findall(r"(?:^|\.venv/bin/)spikewright ([^#>\n]+)", script, re.MULTILINE)
    assert len(lines) > 30
    for line in lines:
        if "..." not in line and (chips.HAS_TOOLS or "--verify" not in line):
            status, _, errors = cli(*reduced(shlex.split(line)))
            assert status == 0, (line, errors)


def test_the_example_experiment_trains():
    Path("example.toml").write_text(blocks("docs/files.md", "toml")[0])
    experiment = sw.train(
        "example.toml", sw.NEAT(generations=1, population=8, test_episodes=1)
    ).experiment
    assert (experiment.seed, experiment.env, experiment.neuron.a) == (3, {"g": 9.81}, 0.1)


def test_ci_runs_the_readmes_test_command():
    (line,) = (block.strip() for block in blocks("README.md", "sh") if "pytest" in block)
    assert line in (ROOT / ".ci" / "run").read_text()
