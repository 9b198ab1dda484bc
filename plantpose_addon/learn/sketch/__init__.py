"""Sketches: crops that torch draws while it trains, so that a GPU never runs out of new ones."""
