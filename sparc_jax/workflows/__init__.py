"""One file for each command, which calls its stages in order: read, validate, fit, predict, write."""
