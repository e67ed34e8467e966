"""The cost and gradient of a network on a data set."""
