"""Types, specs, programs and plans: what both sides know of a call without its data."""
