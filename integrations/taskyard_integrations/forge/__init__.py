"""Issues and pull requests on any forge. `interface.Forge` is all that GitHub or Gitea has to supply."""
