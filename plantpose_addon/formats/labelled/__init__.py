"""Real photos with whatever labels they have: poses, masks, boxes, a kind, or no fruit."""
