"""Write docs/results.md and its figures from the result files in results/."""

import argparse
import shutil
from pathlib import Path

from spikewright.studies.reproduction import page, verdicts
from spikewright.studies.reproduction.reproduce import PAPERS, outcomes_in, protocol_of

ROOT = Path(__file__).parents[2]
OPENING = """# The papers, reproduced

`python tests/support/results_page.py` writes this page from the files in `results/`.
[Reproducing](reproducing.md) explains the experiments and how to run them.
"""


def write(docs: Path) -> None:
    parts = [OPENING, f"{verdicts.RULES}\n"]
    for paper in PAPERS:
        protocol = protocol_of(paper)
        outcomes = outcomes_in(ROOT, protocol)
        as_run = [each.experiment for each in outcomes.values()]
        assert as_run == protocol.experiments, "results are out of date"
        parts.append(page.markdown(paper, protocol, outcomes, docs))
    (docs / "results.md").write_text("\n".join(parts), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folders", nargs="*", type=Path, help="of `reproduce`, to take results from"
    )
    for folder in parser.parse_args().folders:
        shutil.copytree(folder / "results", ROOT / "results", dirs_exist_ok=True)
    write(ROOT / "docs")


if __name__ == "__main__":
    main()
