"""Probes, held-out reward, and the statistics that turn them into a verdict."""
