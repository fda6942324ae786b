"""Keypoint streams: the files of pose tools, and arrays of points."""
