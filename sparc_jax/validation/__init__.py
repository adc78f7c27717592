"""From records to the queries and references that a model can take. Each stage returns its values and diagnostics."""
