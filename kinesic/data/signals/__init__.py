"""Sensor data and other time series, in arrays or tables."""
