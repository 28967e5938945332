sources:
- {path: inputs/halves.zip}
target:
  crs: EPSG:3857
  resolution: [20, 20]
  cutline: inputs/cutline.shp
  crop: true
  resampling: nearest
  nodata: -9999
  dtype: float32
outputs:
- {path: warp/dem.tif, format: cog, compression: lzw, overviews: true}
