"""Keys as bytes, and the hash tables, orders and groups made of them."""
