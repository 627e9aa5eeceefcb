"""Matrix forms, nearest neighbours and Procrustes fits."""
