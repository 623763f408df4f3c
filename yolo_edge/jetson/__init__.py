"""Measuring a model on the machine at hand."""
