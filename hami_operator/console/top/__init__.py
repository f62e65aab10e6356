"""`top`: what each pod really uses of its shares."""
