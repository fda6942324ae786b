"""An importer for each public data set."""
