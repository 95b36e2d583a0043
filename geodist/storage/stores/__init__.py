"""The places where a database can be kept: a folder or a bucket."""
