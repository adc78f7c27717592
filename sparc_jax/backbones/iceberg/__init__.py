"""Iceberg in Flax: the generator and scorer networks, the fragment search, and packed batches.

Data flows `search` (fragments) -> `classes` and `records` (an example's tables) -> `packing` (a padded batch)
-> `scorer` -> `slots` (peaks). `model` implements `Model`, and `backbone` implements `Backbone`.
"""
