"""Training a detector, in rounds: teach both networks, then mine the finder's false alarms for the next round."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch

from pipeline.detection.weights import FINDER, VERIFIER, Network
from pipeline.errors import UsageError
from training.learning.display import Display, displaying
from training.lesions.cases import Case, case_folders, load_case
from training.lesions.examples import Examples, FalseAlarm
from training.lesions.learner import Learner, export
from training.lesions.losses import finder_loss, verifier_loss
from training.lesions.mining import false_alarms
from training.lesions.networks import Finder, Verifier
from training.memory import keep_freed_memory

FINDER_BATCH, VERIFIER_BATCH = 4, 32
VERIFIER_STEP_SHARE = 0.4
"""Of the finder's steps."""


@dataclass(frozen=True)
class Plan:
    """All that decides the weights, apart from the cases."""

    seed: int
    steps: int
    rounds: int


def train(folder: Path, out: Path, plan: Plan, workers: int) -> Path:
    """Resumes what `out` holds, and returns the detector's folder."""
    keep_freed_memory()
    (detector := out / "detector").mkdir(exist_ok=True)
    with displaying(out / "logs", is_shown=True) as display:
        sources = case_folders(folder)
        cases = [load_case(each, out / "cache") for each in display.track("Reading cases", sources, len(sources))]
        _learn([case for case in cases if not case.calibrates], out, detector, plan, workers, display)
    return detector


def _learn(cases: Sequence[Case], out: Path, detector: Path, plan: Plan, workers: int, display: Display) -> None:
    torch.manual_seed(plan.seed)
    verifier_steps = max(round(VERIFIER_STEP_SHARE * plan.steps), 1)
    finder = Learner(Finder(), finder_loss, FINDER_BATCH, plan.steps, out / "finder.checkpoint")
    verifier = Learner(Verifier(), verifier_loss, VERIFIER_BATCH, verifier_steps, out / "verifier.checkpoint")
    alarms: list[FalseAlarm] = []
    for number in range(1, plan.rounds + 1):
        if not (mined := out / f"false-alarms-{number}.json").exists():
            until = plan.steps * number // plan.rounds
            for loss in finder.learn(Examples(cases, alarms).for_finder, (plan.seed, 0), until, workers):
                display.observe("Finder", finder.step, finder.steps, loss)
            export(finder.network, Finder(), (2, 3, 4), detector / FINDER)
            _mine(cases, Network(detector / FINDER), np.random.default_rng([plan.seed, 2, number]), mined, display)
        alarms += [FalseAlarm(**each) for each in json.loads(mined.read_text())]
        until = verifier_steps * number // plan.rounds
        if verifier.step < until or number == plan.rounds:
            for loss in verifier.learn(Examples(cases, alarms).for_verifier, (plan.seed, 1), until, workers):
                display.observe("Verifier", verifier.step, verifier.steps, loss)
            export(verifier.network, Verifier(), (0,), detector / VERIFIER)


def _mine(cases: Sequence[Case], finder: Network, rng: np.random.Generator, file: Path, display: Display) -> None:
    backgrounds = [case for case in cases if case.landmarks]
    tracked = display.track("Mining false alarms", backgrounds, len(backgrounds))
    found = [asdict(alarm) for case in tracked for alarm in false_alarms(finder, case, rng)]
    (partial := file.with_suffix(".partial")).write_text(json.dumps(found))
    partial.replace(file)
