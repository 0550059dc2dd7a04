"""Each figure once, for the widgets and the reports alike. They never touch pyplot, so any thread can draw them."""
