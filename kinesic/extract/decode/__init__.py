"""Decodes and samples streams in worker processes."""
