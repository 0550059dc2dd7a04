"""The functions behind the commands. They take paths or arrays, and are exported at the top of the package."""
