"""Arrays of a fixed shape, as the JSON files hold them. Reading a file checks their lengths."""

Vector = tuple[float, float, float]

# A 3×3 matrix, row after row, as BOP stores it.
FlatMatrix = tuple[float, float, float, float, float, float, float, float, float]

Vector4 = tuple[float, float, float, float]

# A 4×4 transform, as a list of its rows.
Pose = tuple[Vector4, Vector4, Vector4, Vector4]
