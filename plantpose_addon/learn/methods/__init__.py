"""Each method's network and losses."""
