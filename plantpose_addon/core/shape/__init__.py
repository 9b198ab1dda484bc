"""The shape model: a category, its lattice, and how its instances vary."""
