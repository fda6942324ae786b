"""Manifests: tables and folders of recordings."""
