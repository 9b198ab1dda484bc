"""From datasets to training batches."""
