"""The Compare tab: error maps, measurements and scores."""
