"""Pick items to label, import labels, predict the rest and split them."""
