"""The only writer to pods and nodes. All of it runs within one term of leadership."""
