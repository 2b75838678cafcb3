"""Workloads that hold Weir alone against limits of size and age. A default run leaves them out."""
