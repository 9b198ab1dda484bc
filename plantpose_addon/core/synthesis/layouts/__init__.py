"""Where bodies start: over a table or a container's floor, held, joined, heaped or on a plant.

Each layout takes bodies at the origin. It returns them posed, with any props that it adds, and
the corners (2, 3) of the box in which the dynamic ones must come to rest.
"""
