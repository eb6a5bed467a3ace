"""What each network is trained to minimise."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from training.lesions.examples import UNKNOWN_KIND

FULL_WEIGHT_MM = 30
"""A smaller lesion's voxels weigh more, so that one mass does not outweigh every nodule."""
GREATEST_WEIGHT = 20
CROSS_ENTROPY_WEIGHT = 8


def finder_loss(logits: Tensor, batch: Mapping[str, Tensor]) -> Tensor:
    is_lesion, known = batch["lesion"] > 0, ~batch["ignored"] | (batch["lesion"] > 0)
    by_size = ((FULL_WEIGHT_MM / batch["lesion"].clamp(min=1)) ** 2).clamp(1, GREATEST_WEIGHT)
    lesion = _overlap_loss(logits[:, 0], is_lesion.float(), torch.where(is_lesion, by_size, known.float()))
    return lesion + 0.5 * _overlap_loss(logits[:, 1], batch["fluid"], known.float())


def verifier_loss(outputs: tuple[Tensor, Tensor], batch: Mapping[str, Tensor]) -> Tensor:
    """Only a lesion is outlined, so that an outline is whole however doubtful the verdict."""
    logits, scores = outputs[0][:, 0].float(), outputs[1].float()
    outline, is_lesion = batch["outline"], batch["is_lesion"]
    marked, voxels = logits.sigmoid(), (1, 2, 3)
    dice = 2 * (marked * outline).sum(voxels) / (marked.sum(voxels) + outline.sum(voxels) + 1)
    entropy = functional.binary_cross_entropy_with_logits(logits, outline, reduction="none").mean(voxels)
    outlining = ((1 - dice + CROSS_ENTROPY_WEIGHT * entropy) * is_lesion).sum() / is_lesion.sum().clamp(min=1)
    naming = functional.cross_entropy(scores[:, 1:], batch["kind"], ignore_index=UNKNOWN_KIND, reduction="none")
    return functional.binary_cross_entropy_with_logits(scores[:, 0], is_lesion) + outlining + 0.7 * naming.mean()


def _overlap_loss(logits: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """Cross entropy, and the soft Dice loss of each patch."""
    logits = logits.float()
    marked, voxels = logits.sigmoid() * weight, (1, 2, 3)
    smoothing = 1500
    dice = (2 * (marked * target).sum(voxels) + smoothing) / ((marked + target * weight).sum(voxels) + smoothing)
    entropy = functional.binary_cross_entropy_with_logits(logits, target, weight)
    loss: Tensor = 1 - dice.mean() + CROSS_ENTROPY_WEIGHT * entropy
    return loss
