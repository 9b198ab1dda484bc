"""Everything that is read from or written to a file. Units are converted here and only here."""
