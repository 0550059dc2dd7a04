"""Files in and out, a module for each format. The order of x and y, and vendors' quirks, stop here."""
