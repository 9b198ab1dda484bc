"""One class for each method, which runs its network on a photo."""
