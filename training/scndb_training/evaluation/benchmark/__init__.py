"""``scndb-train benchmark``: speed as ratios within one run, since machines differ."""
