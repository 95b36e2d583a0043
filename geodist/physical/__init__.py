"""Physical plans: which partitions a query computes, and where rows move between them."""
