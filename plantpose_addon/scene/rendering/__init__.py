"""Building, settling and rendering synthetic scenes."""
