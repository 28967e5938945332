"""Choose the PROJ operations between datums, and find the grids that they need."""
