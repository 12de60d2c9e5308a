"""How arguments become kernel inputs: arrays, dtypes, scalars, shapes and placement."""
