"""One function for each job. The command line and the operators both call these."""
