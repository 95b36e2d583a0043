"""How rows are dealt to slots, and slots to workers."""
