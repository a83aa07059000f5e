"""The frozen networks. Each loads on first use and caches its own outputs."""
