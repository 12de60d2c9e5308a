"""Formulations that XLA's CPU backend runs faster than the obvious ones.

Each gives the same values as the general form. A kernel offers both to `choosing.on_cpu`, so no
other backend sees them.
"""
