"""What a repository's tasks find besides its files: tools, dependencies, variables and services."""
