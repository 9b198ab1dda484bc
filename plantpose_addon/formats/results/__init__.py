"""What methods and picking trials produce."""
