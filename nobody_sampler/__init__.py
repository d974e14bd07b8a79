"""Declare a sampler once, run it in any Python runtime, and get output that is always valid."""
