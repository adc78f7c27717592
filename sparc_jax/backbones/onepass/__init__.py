"""The one-pass model: a graph network that runs once on a molecule and scores its enumerated fragments."""
