"""The labelling loop on a committed store: pick, import, predict and split."""
