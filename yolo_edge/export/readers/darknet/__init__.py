"""Darknet cfg files, and the weights that go with them."""
