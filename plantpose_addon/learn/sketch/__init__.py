"""Sketches: images that torch renders while it trains, so that a GPU never runs out of new ones.

A batch goes through `arrange`, `raster`, `shading` and `tone_mapping`, in this order.
"""
