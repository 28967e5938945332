"""Cloud-optimised GeoTIFF, as one file or as sheets under a VRT."""
