"""Plans: what a query asks, and how its work is spread over slots."""
