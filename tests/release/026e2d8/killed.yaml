{
 "sources": [
  {
   "path": "inputs/compound.tif",
   "units": "m"
  }
 ],
 "target": {
  "crs": "EPSG:32632",
  "resolution": 1,
  "bounds": [
   580000,
   5192000,
   596384,
   5192008
  ],
  "cutline": "inputs/cutline.geojson",
  "vertical_crs": "ellipsoidal",
  "grids": [
   "inputs/us_nga_egm96_15.tif"
  ],
  "dtype": "int16"
 },
 "outputs": [
  "killed/dem.tif",
  "killed/dem.zarr"
 ],
 "run": {
  "device": "cpu",
  "workers": 1,
  "threads": 1,
  "chunk_size": 512
 }
}
