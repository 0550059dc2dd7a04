"""Finding tissue, glomeruli, nuclei and interstitium."""
