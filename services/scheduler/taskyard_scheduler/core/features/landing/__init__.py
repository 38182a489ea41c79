"""Getting finished work onto a branch: the merge queue, previews and rebases."""
