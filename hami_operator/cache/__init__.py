"""The one mutable home of the books."""
