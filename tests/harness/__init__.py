"""What the end-to-end tests and the benchmark drive Weir with."""
