"""Runs encoders, in torch or OpenVINO."""
