"""Trading quality for speed: pruning heads, distilling narrow tiers, and speed presets."""
