"""What `inspect` says and draws."""
