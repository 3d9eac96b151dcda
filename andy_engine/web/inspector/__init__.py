"""A page that shows what a store's sessions did, and what their models were sent."""
