"""Many spaces or many groups: distances, bounds, barycenters and clustering."""
