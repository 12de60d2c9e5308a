"""Internal arithmetic that the public functions share."""
