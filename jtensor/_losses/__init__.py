"""The losses, and the loop over the positions that count."""
