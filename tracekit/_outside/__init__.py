"""Working on a ring from outside the processes that write it, with no help from them."""
