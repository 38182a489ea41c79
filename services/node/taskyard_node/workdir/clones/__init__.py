"""The node's bare clones, and the remotes that they fetch from and push to."""
