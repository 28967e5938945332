"""Warp layers of rasters into the heights of one chunk, on any back end."""
