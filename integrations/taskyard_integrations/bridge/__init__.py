"""What the bridges share: the loop, finding trackers, HTTP, and the reports that they write back."""
