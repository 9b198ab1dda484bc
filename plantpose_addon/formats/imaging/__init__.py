"""Photos, videos, depth images and the cameras that took them."""
