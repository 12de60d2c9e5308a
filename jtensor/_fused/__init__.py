"""Kernels that skip padding and never hold their largest intermediate: attention and the losses."""
