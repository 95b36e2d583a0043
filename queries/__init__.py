"""The queries of Secondo's example of a distributed spatial database: `python -m queries --help`."""
