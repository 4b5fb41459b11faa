"""From clusters to a training set: pick, import, predict and split."""
