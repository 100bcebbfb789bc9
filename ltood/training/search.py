"""The recipe `auto`: tune the backbone on part of the images, and keep it if it pays on the rest."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from ltood import events
from ltood.config import Config
from ltood.data.encoded import EncodedSet
from ltood.data.series import members
from ltood.data.split import hold_out
from ltood.data.store import Inputs, select
from ltood.errors import LtoodError, some
from ltood.inference.uncertainty import optimism_of
from ltood.network.backbone import create_backbone, patch_side
from ltood.network.feature_trunk import FeatureTrunk
from ltood.network.trunk import PixelTrunk, Trunk
from ltood.system.device import Hardware
from ltood.training import effort
from ltood.training.checkpoint import Checkpoint
from ltood.training.dataset import Dataset, Listing
from ltood.training.main_branch import train_main_branch
from ltood.training.probing import Marks, Probe
from ltood.training.relating import joined_by_pixels
from ltood.training.stage1 import OUTLIERS_KEPT, trainable_backbone

# The tuning's own classifier is thrown away. A neck of width 1 is, in effect, BatchNorm alone.
TUNING = {"neck_width": 1, "feature_noise": 0, "head": "cosine", "head_scale": 16, "contrastive": "none"}
TUNING |= {"sampler": "fourth-root", "loss": "logit-adjusted", "tau": 1, "defer": None, "resample": "none"}
TUNING |= {"optimizer": "adamw", "lr": 2e-3, "schedule": "cosine", "warmup": 0.1, "clip_norm": 1, "average": 0}
TUNING |= {"epochs": None, "second_views": "tail", "weight_decay": 0.05}
TRIAL_SHARE = 0.2
HOPELESS = 1.25  # after the trial, this many times the frozen backbone's errors
FEWEST_GROUPS = 12  # held out; fewer could neither judge a tuning nor calibrate it
PROBED = (800, 600)  # about so many images make a quick judgement: to fit on, and to judge
CHANGES = {"flip": lambda pixels: pixels.flip(3), "turn": lambda pixels: pixels.rot90(1, (2, 3))}


def prepare(
    listing: Listing,
    config: Config,
    seed: int,
    device: torch.device,
    folder: Path | None = None,
    costs: dict[str, float] | None = None,
) -> tuple[Config, Dataset]:
    """The settings once all is settled, and the data as stage 1 takes it. `costs` is kept up to date."""
    if not config.tunes_first:
        return config, listing.read(config, device, folder)
    costs, frozen_config = {} if costs is None else costs, config.changed(tuned_blocks=0)
    optional = "tuned_blocks" in config.search
    if optional and config.weights == "random":  # there is nothing to adapt
        return frozen_config, listing.read(frozen_config, device, folder)
    search = _Search(listing, config, seed, device, folder, costs)
    if search.can_check(optional) and (found := search.run(optional)):
        rows = np.sort(np.random.default_rng(seed).permutation(len(listing.outliers))[:OUTLIERS_KEPT])
        return found[0], replace(listing, outliers=[listing.outliers[row] for row in rows]).with_outliers(found[1])
    for task in ("Trial tuning", "Tuning", "Embedding images"):
        costs.pop(task, None)
    return frozen_config, listing.with_outliers(replace(search.frozen, optimism=search.optimism))


@contextmanager
def showing_time_left(config: Config) -> Iterator[dict[str, float]]:
    """Gives the `costs` for `prepare`."""

    def say(seconds: float) -> None:
        if seconds > 90:
            events.note(f"This will take up to about {seconds / 60:.0f} more minutes; --recipe fast is quicker.")

    costs: dict[str, float] = {}
    with events.as_one_task("Training", costs, say) if config.tunes_first else nullcontext():
        yield costs


class _Search:
    """Rows number the known images, and after them the validation images if there are any."""

    def __init__(
        self,
        listing: Listing,
        config: Config,
        seed: int,
        device: torch.device,
        folder: Path | None,
        costs: dict[str, float],
    ) -> None:
        self.config, self.seed, self.device, self.folder, self.costs = config, seed, device, folder, costs
        self.hardware, self.optimism = Hardware(device), 0.0
        self.side = effort.usual_side([one.path for one in listing.known])
        self._plan(len(listing.known), detailed=False)
        self.frozen = replace(listing, outliers=[]).read(config.changed(tuned_blocks=0), device, folder)
        known, val = self.frozen.known, self.frozen.val
        self.images = known + val if val else known
        self.labels = self.images.labels(known.classes())
        self._hold_out(self.images.units())

    def _hold_out(self, units: np.ndarray) -> None:
        self.units, self.held = units, np.arange(len(self.images)) >= len(self.frozen.known)
        if not self.frozen.val:
            self.held = hold_out(self.labels.numpy(), units, self.config.holdout, self.seed)

    def can_check(self, optional: bool) -> bool:
        """Whether enough images are held out."""
        if not optional and self.held.sum() < 2:
            raise LtoodError("too few images can be held out to tune the backbone; use --recipe fast, or --val")
        if too_few := optional and len(set(self.units[self.held])) < FEWEST_GROUPS:
            events.note("The backbone stays frozen: there are too few independent images to check a tuning.")
        return not too_few

    def _baseline(self) -> tuple[np.ndarray, np.ndarray, Probe, Marks]:
        """The rows for quick judgements, to fit on and to judge, and how the frozen backbone does on them."""
        fitted, judged = (self._sample(mask, most) for mask, most in zip((~self.held, self.held), PROBED))
        probe, features = self._probe(fitted, judged), self.images.inputs[:]
        return fitted, judged, probe, probe.marks(features[fitted], features[judged])[0]

    def _plan(self, images: int, detailed: bool) -> None:
        config, self.size = self.config, self.config.image_size
        if "image_size" in config.search:
            self.size = effort.input_size(self.side, patch_side(config), self.hardware, detailed)
        steps = effort.steps_for(config, self.size, images, self.hardware)
        trial = round(TRIAL_SHARE * steps) if {"tuned_blocks", "flip", "turn"} & set(config.search) else 0
        self.steps = (trial, steps - trial)
        self.costs |= effort.costs(config, self.size, self.steps, images, self.hardware)

    def run(self, optional: bool) -> tuple[Config, Dataset] | None:
        """None if the frozen backbone is better."""
        if "image_size" in self.config.search:
            self._settle_size()
        config = self.config.changed(image_size=self.size, tuning_steps=sum(self.steps))
        pixels = self._read(
            PixelTrunk(config, self.device, decoding=self.frozen.trunk.decoding),
            self.images,
            "Reading images for tuning",
        )
        if not self.frozen.val:
            pixels = joined_by_pixels(pixels)
            self._hold_out(pixels.units())
            if not self.can_check(optional):
                return None
        fitted, judged, probe, baseline = self._baseline()
        backbone = trainable_backbone(config, self.seed, self.device)

        def tune(config: Config, steps: int, task: str) -> FeatureTrunk:
            short = config.changed(**TUNING, tuning_steps=steps, batch_size=effort.batch_size(self.hardware))
            checkpoint = Checkpoint(self.folder / f"{task}.safetensors") if self.folder else None
            inputs, labels = pixels.where(~self.held).inputs, self.labels[torch.from_numpy(~self.held)]
            seed = (self.seed + steps) % 2**32  # the second run must not repeat the first one's batches
            backbone.ready_for(self.device)
            train_main_branch(short, inputs, labels, None, backbone, seed, self.device, task, checkpoint)
            return FeatureTrunk.of(backbone, config, self.device, self.frozen.trunk.decoding)

        if self.steps[0]:
            trunk, plain = tune(config, self.steps[0], "Trial tuning"), select(pixels.inputs, judged)[:]
            known = trunk.embed(select(pixels.inputs, fitted), "Judging the trial")
            asked = trunk.embed(plain, "Judging the trial")
            (trial,) = probe.marks(known, asked)
            if optional and probe.clearly_worse(trial, baseline, HOPELESS, errors=1):
                self._say(config, probe, baseline, trial, f"a trial of {self.steps[0]} steps", kept=False)
                return None
            for key in (key for key in CHANGES if key in config.search):
                changed = probe.marks(known, asked, trunk.embed(CHANGES[key](plain), "Judging the trial"))[1]
                config = config.changed(**{key: probe.keeps_labels(changed, trial)})
        trunk = tune(config, self.steps[1], "Tuning")
        tuned = replace(pixels, inputs=trunk.embed(pixels.inputs, "Embedding images"))
        return (config, self._dataset(trunk, tuned)) if self._pays(config, tuned.inputs, optional) else None

    def _settle_size(self) -> None:
        """Take more pixels if the frozen backbone clearly needs them, or if it cannot take another size."""
        config = self.config.changed(image_size=self.size)
        try:
            trunk = FeatureTrunk.of(create_backbone(config), config, self.device, self.frozen.trunk.decoding)
        except LtoodError:
            self.config = self.config.changed(search=[key for key in config.search if key != "image_size"])
            return self._plan(len(self.images), detailed=False)
        if self.side >= effort.DETAIL_FROM and self.size < self.config.image_size:
            fitted, judged, probe, baseline = self._baseline()
            parts = (self.images.where(np.isin(range(len(self.images)), rows)) for rows in (fitted, judged))
            (small,) = probe.marks(*(self._read(trunk, part, "Trying fewer pixels").inputs[:] for part in parts))
            self._plan(len(self.images), detailed=probe.clearly_worse(small, baseline))

    def _pays(self, config: Config, features: Inputs, optional: bool) -> bool:
        fitted, judged = np.flatnonzero(~self.held), np.flatnonzero(self.held)
        probe = self._probe(fitted, judged)
        frozen, tuned = (
            probe.marks(select(one, fitted)[:], select(one, judged)[:])[0] for one in (self.images.inputs, features)
        )
        kept = not optional or probe.gain(tuned, frozen) > 0
        if optional:
            both = np.stack([frozen.correct, tuned.correct])
            self.optimism = optimism_of(both, probe.labels.numpy(), probe.groups, int(kept))
        moves = [word for key, word in (("flip", "mirroring"), ("turn", "turning")) if getattr(config, key)]
        how = f"{config.tuning_steps} steps, with {' and '.join(moves) or 'no mirroring or turning'}"
        self._say(config, probe, frozen, tuned, how, kept)
        return kept

    def _say(self, config: Config, probe: Probe, frozen: Marks, tuned: Marks, how: str, kept: bool) -> None:
        events.note(
            f"On {len(probe.labels):,} held-out images, the frozen backbone at {self.config.image_size} px gave "
            f"{probe.accuracy(frozen):.1%}. Tuned at {config.image_size} px ({how}), it gave "
            f"{probe.accuracy(tuned):.1%}. Keeping the {'tuned' if kept else 'frozen'} one."
        )

    def _dataset(self, trunk: FeatureTrunk, tuned: EncodedSet) -> Dataset:
        is_known = np.arange(len(tuned)) < len(self.frozen.known)
        val = tuned.where(~is_known) if self.frozen.val else None
        tuned_on = frozenset(tuned.where(~self.held).digests)
        return Dataset(trunk, tuned.where(is_known), None, val, self.frozen.unreadable, tuned_on, self.optimism)

    def _read(self, trunk: Trunk, images: EncodedSet, task: str) -> EncodedSet:
        lost: dict[str, str] = {}
        again = trunk.read(images.examples, lost, task, self.folder)
        if lost:
            raise LtoodError(f"{some(lost, 2)} changed during training; run it again")
        return again

    def _sample(self, mask: np.ndarray, most: int) -> np.ndarray:
        """Sorted rows of `mask`, with every class in it, and no more of large ones than a quick judgement needs."""
        rows = np.random.default_rng(self.seed).permutation(np.flatnonzero(mask))
        classes = [rows[own] for own in members(self.labels.numpy()[rows])]
        return np.sort(np.concatenate([own[: max(5, most // len(classes))] for own in classes]))

    def _probe(self, fitted: np.ndarray, judged: np.ndarray) -> Probe:
        return Probe(self.labels[fitted], self.labels[judged], self.units[judged])
