"""Time geodist beside its peers: `python -m benchmarks --help`."""
