"""The labelling page: its server, its files, and the work that goes on behind it."""
