"""`dhaa bench`: timing the layer, training and translation, or estimating them for a GPU."""
