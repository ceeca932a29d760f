"""Faults against real clusters, and the checker that says whether the promises held."""
