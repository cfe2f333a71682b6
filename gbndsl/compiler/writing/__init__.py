"""Networks as .gbn text: whole, or spliced into the text that declared them."""
