"""Showing photos, estimates, scans and picking trials in the viewport."""
