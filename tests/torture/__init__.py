"""Runs Weir under faults, and accounts for every change of its sources."""
