"""The detector's two 3D U-Nets. Both take Hounsfield units, as [batch, 1, z, y, x], and give logits."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from pipeline.detection.weights import NODULE_KINDS

WINDOWS_HU = ((-1000.0, 400.0), (-160.0, 240.0))
"""One for the lung, and one in which fat, fluid, tumour and contrast differ."""
RARE_LOGIT = -5.0


class UNet(nn.Module):
    """It works at half the input's resolution and below. Each side must be a multiple of 2 ** len(widths)."""

    def __init__(self, widths: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.stem = _layer(len(WINDOWS_HU), widths[0], size=4, stride=2)
        self.down = nn.ModuleList(
            nn.Sequential(_layer(fine, coarse, size=2, stride=2), _Residual(coarse, layers=2))
            for fine, coarse in pairwise(widths)
        )
        self.up = nn.ModuleList(nn.Conv3d(coarse, fine, 1) for fine, coarse in pairwise(widths))
        self.merge = nn.ModuleList(_Residual(fine, layers=1) for fine in widths[:-1])
        self.first = _Residual(widths[0], layers=1)
        self.head = nn.Conv3d(widths[0], 8 * outputs, 1)
        nn.init.constant_(self.head.get_parameter("bias"), RARE_LOGIT)

    def forward(self, hu: Tensor) -> tuple[Tensor, Tensor]:
        """The logits of each voxel, and the coarsest features."""
        windows = [(hu.clamp(low, high) - (low + high) / 2) * (2 / (high - low)) for low, high in WINDOWS_HU]
        levels = [self.first(self.stem(torch.cat(windows, dim=1)))]
        for down in self.down:
            levels.append(down(levels[-1]))
        features = coarsest = levels.pop()
        for up, merge in zip(reversed(self.up), reversed(self.merge), strict=True):
            features = merge(levels.pop() + _doubled(up(features)))
        return _subvoxels(self.head(features)), coarsest


class Finder(nn.Module):
    """Marks lesions (channel 0) and pleural fluid (channel 1) in a volume of any size."""

    def __init__(self) -> None:
        super().__init__()
        self.unet = UNet((16, 48, 80, 80), outputs=2)

    def forward(self, hu: Tensor) -> Tensor:
        logits: Tensor = self.unet(hu)[0]
        return logits


class Verifier(nn.Module):
    """Looks closely at one candidate, in the middle of a small cube."""

    def __init__(self) -> None:
        super().__init__()
        self.unet = UNet((16, 48, 96), outputs=1)
        self.verdict = nn.Sequential(nn.Linear(2 * 96, 96), nn.ReLU(), nn.Linear(96, 1 + len(NODULE_KINDS)))

    def forward(self, hu: Tensor) -> tuple[Tensor, Tensor]:
        """Its outline; and whether it is a lesion, followed by which of `NODULE_KINDS`."""
        outline, coarsest = self.unet(hu)
        pooled = [coarsest.mean(dim=(2, 3, 4)), coarsest[:, :, 1:-1, 1:-1, 1:-1].mean(dim=(2, 3, 4))]
        return outline, self.verdict(torch.cat(pooled, dim=1))


class _Residual(nn.Module):
    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(*(_layer(width, width) for _ in range(layers)))

    def forward(self, features: Tensor) -> Tensor:
        summed: Tensor = features + self.layers(features)
        return summed


def _layer(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv3d(inputs, outputs, size, stride, padding=(size - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm3d(outputs, momentum=0.02), nn.ReLU(inplace=True))


def _doubled(features: Tensor) -> Tensor:
    """Each voxel becomes 2 x 2 x 2. ONNX Runtime is quick at that only in two dimensions."""
    if not torch.compiler.is_exporting():
        return nn.functional.interpolate(features, scale_factor=2.0)
    flat = nn.functional.interpolate(features.flatten(1, 2), scale_factor=2.0)
    slices = torch.unflatten(flat, 1, features.shape[1:3])
    return torch.stack([slices, slices], dim=3).flatten(2, 3)


def _subvoxels(features: Tensor) -> Tensor:
    """Every eight channels become the 2 x 2 x 2 voxels of one."""
    batch, channels, z, y, x = features.shape
    blocks = features.reshape(batch, channels // 8, 2, 2, 2, z, y, x)
    return blocks.permute(0, 1, 5, 2, 6, 3, 7, 4).reshape(batch, channels // 8, 2 * z, 2 * y, 2 * x)
