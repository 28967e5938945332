{
 "sources": [
  {
   "path": "inputs/halves.zip",
   "feather": 500
  },
  "inputs/plain.tif"
 ],
 "target": {
  "crs": "EPSG:3857",
  "zoom": 11,
  "resampling": "lanczos"
 },
 "outputs": [
  {
   "path": "web/terrain.pmtiles",
   "tile_size": 256,
   "precision": 1,
   "min_zoom": 9
  }
 ],
 "run": {
  "device": "cpu",
  "workers": 1,
  "threads": 1,
  "chunk_size": 512
 }
}
