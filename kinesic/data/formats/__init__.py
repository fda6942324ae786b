"""Formats of labels: CSV, ELAN, BORIS, MS-TCN and subtitles."""
