"""Finds the points of a body and its hands in video, with MediaPipe's networks and without its library."""
