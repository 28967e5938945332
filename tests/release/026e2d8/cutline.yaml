{
 "sources": [
  "inputs/compound.tif"
 ],
 "target": {
  "crs": "EPSG:32632",
  "resolution": 10,
  "cutline": "inputs/cutline.geojson",
  "crop": true,
  "resampling": "cubic",
  "dtype": "int16"
 },
 "outputs": [
  "cutline/dem.tif",
  {
   "path": "cutline/sheets.tif",
   "sheet_size": 512
  }
 ],
 "run": {
  "device": "cpu",
  "workers": 1,
  "threads": 1,
  "chunk_size": 512
 }
}
