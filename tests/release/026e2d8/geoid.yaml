{
 "sources": [
  {
   "path": "inputs/halves.zip",
   "vertical_crs": "EPSG:5773",
   "units": "m"
  }
 ],
 "target": {
  "crs": "EPSG:32632",
  "resolution": 10,
  "bounds": [
   582000,
   5192000,
   593000,
   5192040
  ],
  "vertical_crs": "ellipsoidal",
  "grids": [
   "inputs/us_nga_egm96_15.tif"
  ]
 },
 "outputs": [
  "geoid/dem.zarr",
  "geoid/dem.tif"
 ],
 "run": {
  "device": "cpu",
  "workers": 1,
  "threads": 1,
  "chunk_size": 512
 }
}
