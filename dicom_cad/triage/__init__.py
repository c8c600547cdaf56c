"""Slices to an Assessment: the models, regions, the verdict and training."""
