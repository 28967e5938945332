"""Terrain for web maps: heights as colours, in image tiles, in a PMTiles archive."""
