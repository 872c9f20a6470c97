"""The public ops, written out so that editors can complete them."""
