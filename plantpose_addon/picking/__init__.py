"""Grasps, motion plans, grip force and their simulation. Only grasps work without MuJoCo."""
