"""Work that stays open in Blender: authoring, aligning, annotating and reviewing."""
