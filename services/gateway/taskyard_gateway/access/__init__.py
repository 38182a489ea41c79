"""Who a caller is, and what they may do: tokens, grants, rate limits and browser sessions."""
