"""The one owner of open modules, and of all that has been worked out about them."""
