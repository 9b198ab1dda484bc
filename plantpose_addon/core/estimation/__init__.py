"""From a network's outputs to a fruit's pose, shape and metric scale."""
