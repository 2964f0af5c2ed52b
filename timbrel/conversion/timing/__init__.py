"""Reading the files that say who speaks when or give an F0 curve, and choosing the stretches to convert."""
