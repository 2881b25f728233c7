"""HDR-VDP 2.2.2 and 3.0.7. `model` holds the steps they share; `v2` and `v3` hold what differs."""
