"""Attention: the public functions, one description of a call, and its back ends."""
