"""Running git, and the bundles in which work travels."""
