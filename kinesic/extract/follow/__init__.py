"""Crops that follow a person, or else what moves."""
