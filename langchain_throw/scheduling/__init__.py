"""The one driver: it runs any number of searches over a policy and a scorer."""
