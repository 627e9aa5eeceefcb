"""From a plan that knows the arrangement to one between single points, for each kind of cost."""
