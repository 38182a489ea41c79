"""One module for each suite. bench/__main__.py says what a suite provides."""
