"""Tools for kernels with loops and rules of their own, and for the functions that users pass."""
