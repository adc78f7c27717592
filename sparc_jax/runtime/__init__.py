"""Infrastructure without domain knowledge: errors, files, cache, checkpoints, sharding, precision and kernels."""
