"""Labels drawn on video."""
