"""Public API for running one function over many lanes (orders, settings, batches) on several devices."""

from sparc_jax.runtime.sharding import LANES
from sparc_jax.runtime.sharding import create_lane_mesh as lane_mesh
from sparc_jax.runtime.sharding import fetch_to_host as fetch
from sparc_jax.runtime.sharding import put_on_mesh as place
from sparc_jax.runtime.sharding import shard_lanes as spread

__all__ = ["LANES", "fetch", "lane_mesh", "place", "spread"]
