"""What a user can set, the presets, and the plan that the two resolve to."""
