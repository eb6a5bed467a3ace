"""Segmenters that have weights: a MONAI bundle, or another program whose masks we read."""
