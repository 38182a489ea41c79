"""Who and what is trusted: certificates, invitations, permissions, secrets and reachable addresses."""
