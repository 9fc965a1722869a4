"""People's blind ratings of a run's answers, on a page or in a sheet."""
