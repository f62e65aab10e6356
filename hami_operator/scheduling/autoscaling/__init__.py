"""Which nodes to ask an autoscaler for. Start at `ordering`. Nothing here changes the books."""
