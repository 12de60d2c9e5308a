"""Checks on values: an exception when concrete or under `checked`, poison when traced."""
