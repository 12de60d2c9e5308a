"""The array functions, one module a family."""
