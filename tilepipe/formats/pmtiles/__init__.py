"""Terrain for web maps: a PMTiles archive of image tiles whose colours encode heights."""
