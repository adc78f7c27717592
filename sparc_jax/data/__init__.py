"""The data types (records, acquisitions, mass accuracy, queries, references, features) and operations on peaks."""
