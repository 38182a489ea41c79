"""What the bridges share: the loop, the contract of a tracker, HTTP and the wording of write-backs."""
