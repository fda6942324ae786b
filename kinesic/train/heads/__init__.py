"""Training on stores: temporal heads."""
