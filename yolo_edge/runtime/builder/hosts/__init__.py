"""Engines for other programs to run."""
