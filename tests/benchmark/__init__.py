"""Measures Weir beside its peers. Start it with `tests/benchmark/run`."""
