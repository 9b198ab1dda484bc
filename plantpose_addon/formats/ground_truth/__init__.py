"""True poses: other people's datasets, annotations and aligned scans."""
