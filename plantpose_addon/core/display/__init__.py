"""Drawing meshes over pictures, and the meshes that the viewport shows over photos."""
