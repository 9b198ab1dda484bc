"""Networks and training. Needs torch, so it is never imported in an artist's Blender."""
