"""Who may do what: workspaces, projects, members, tokens and sessions."""
