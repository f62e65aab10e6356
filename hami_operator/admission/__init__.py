"""The mutating webhook for new pods."""
