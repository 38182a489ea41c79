"""What commands print: tables, JSON, transcripts, and values as people read them."""
